"""Solving a traced model by any method, with draws under the user's own site names."""

from dataclasses import dataclass, field, replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.fitting.options import ENGINES, Options
from bayes_sparse.fitting.solve import solve
from bayes_sparse.inference.driver import History
from bayes_sparse.posterior.draws import draw_weights
from bayes_sparse.posterior.posterior import Lattice
from bayes_sparse.ppl.coding_answer import solve_coding
from bayes_sparse.ppl.mcmc import Chains
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.recognition.glm import Conditional, RecognisedGLM
from bayes_sparse.ppl.recognition.recognise import recognise
from bayes_sparse.ppl.recognition.roles import bounds, hyperparameters_at, log_hyperprior
from bayes_sparse.ppl.recognition.verification import verify_at_draws
from bayes_sparse.ppl.tracing import Point, TracedModel
from bayes_sparse.structure.problem import Model, PriorBlock
from bayes_sparse.structure.structure import Structure

METHODS = (*ENGINES, "vem", "mcmc")
TOLERANCE = 3e-3  # Tighter than an estimator's, whose tuning is the larger error.


@dataclass(frozen=True)
class Answer:
    """Draws of the latent and deterministic sites, each of shape (chain, draw, ...)."""

    draws: Point
    method: str
    converged: bool
    description: str
    recognition: RecognisedGLM | RecognisedCoding | None = None
    hyperparameters: str = ""  # What became of the hyperpriors, in words.
    doubts: tuple[str, ...] = ()
    history: History = field(default_factory=dict)
    statistics: dict[str, Array] = field(default_factory=dict)
    log_evidence: float | None = None

    @property
    def flat(self) -> Point:
        """The draws with the chains joined."""
        return {name: v.reshape(-1, *v.shape[2:]) for name, v in self.draws.items()}


def from_chains(chains: Chains) -> Answer:
    return Answer(
        chains.draws, "mcmc", chains.converged, chains.summary, statistics=chains.statistics
    )


def approximate(model: TracedModel, method: str, n: int, seed: int) -> Answer:
    """`n` independent draws from a fast engine. Raises `UnsupportedModel` if none fits."""
    recognition, rng = recognise(model, method), np.random.default_rng(seed)
    if isinstance(recognition, RecognisedCoding):
        coded = solve_coding(recognition, Options(method, seed=seed, n_jobs=-1), n)
        return Answer(**coded._asdict(), recognition=recognition)
    answer = _solve_glm(recognition, method, n, seed, rng)
    for name, values in answer.draws.items():
        if not np.isfinite(values).all():
            raise UnsupportedModel(f"Site {name!r} overflowed in {answer.method.upper()}.")
    ordered = {name: answer.draws[name] for name in model.latent}
    draws = {name: v[None] for name, v in model.with_deterministic(ordered).items()}
    return replace(answer, draws=draws)


def describe(method: str, n: int) -> str:
    return f"{n} independent draws from the {method.upper()} approximation, not a Markov chain"


def _structure(glm: RecognisedGLM, conditional: Conditional) -> tuple[Structure, float]:
    """The model at fixed hyperparameters, and what takes its evidence to the user's units."""
    likelihood, y, unit = conditional.observation.rows
    unit = np.broadcast_to(unit, len(y))
    X = glm.X * np.repeat(conditional.factors, glm.sizes)
    terms = list(zip(conditional.priors, glm.sizes, strict=True))
    shifts = np.concatenate([np.broadcast_to(term.shift, n) for term, n in terms])
    offset = (conditional.observation.offset + X @ shifts) / unit
    model = Model(tuple(PriorBlock(term.prior, n) for term, n in terms), likelihood)
    return Structure.of(X / unit[:, None], y, model, offset), -np.log(unit).sum()


@dataclass(frozen=True)
class _Stated:
    """The model's scalar sites that are not weights."""

    glm: RecognisedGLM
    size: int

    def given(self, position: Array) -> Conditional:
        return self.glm.given(hyperparameters_at(self.glm.model, self.glm.roles, position))

    def fix(self, structure: Structure, position: Array) -> tuple[Structure, float]:
        given = self.given(position)
        fixed, log_unit = _structure(self.glm, given)
        log_prior = log_hyperprior(self.glm.model, self.glm.roles, given.evaluation, position)
        return fixed, log_unit + log_prior


def _solve_glm(
    glm: RecognisedGLM, engine: str, n: int, seed: int, rng: np.random.Generator
) -> Answer:
    model, roles = glm.model, glm.roles
    stated = _Stated(glm, len(roles.hyperparameters))
    structure, log_unit = _structure(glm, stated.given(np.zeros(stated.size)))
    if stated.size:
        structure, log_unit = replace(structure, hyperparameters=stated), 0.0
    posterior = solve(
        structure,
        Options(engine, tol=None if engine == "gibbs" else TOLERANCE, seed=seed, draws=n // 4),
    )
    lattice = posterior.lattice or Lattice(
        np.zeros((1, 0)), np.ones(1), [posterior], np.zeros((0, 0))
    )
    factors = []
    parts = []
    counts = rng.multinomial(n, lattice.probabilities)
    for k in np.flatnonzero(counts):
        conditional, cell = stated.given(lattice.positions[k]), lattice.solutions[k]
        factors += [conditional.factors] * counts[k]
        # Spread the hyperparameters over their cell, so that their histograms are not combs.
        jitter = rng.uniform(-0.5, 0.5, (counts[k], len(lattice.steps))) @ lattice.steps
        positions = lattice.positions[k] + jitter
        slab, included = draw_weights(cell, counts[k], rng)
        if cell.sample:  # Its h and A are 0, so those draws were from the prior.
            weights = cell.sample.thinned(n, 1).weights.toarray()
            slab, included = np.where(weights, weights, slab), weights != 0
        part = hyperparameters_at(model, roles, positions)
        for prior, values, gates in zip(
            conditional.priors, glm.by_term(slab), glm.by_term(included), strict=True
        ):
            part |= prior.site_values(values, gates, rng)
        parts.append(part)
    draws = parts[0]
    if roles.hyperparameters:
        draws = {name: np.concatenate([part[name] for part in parts]) for name in draws}
        _keep_weights(glm, draws, np.array(factors) / glm.factors(draws))
        order = rng.permutation(n)
        draws = {name: values[order] for name, values in draws.items()}
    verify_at_draws(glm, draws)

    names = ", ".join(roles.hyperparameters)
    return Answer(
        draws,
        posterior.engine,
        posterior.converged,
        posterior.sample.description(posterior.engine)
        if posterior.sample
        else describe(posterior.engine, n),
        glm,
        names and f"integrated over {names}, on a lattice of {len(counts)} points",
        posterior.doubts,
        posterior.history,
        log_evidence=posterior.log_evidence + log_unit,
    )


def _keep_weights(glm: RecognisedGLM, draws: Point, ratios: Array) -> None:
    """Rescale non-centred sites, so that moving a scale in its cell leaves the weights alone."""
    for term, ratio in zip(glm.roles.terms, ratios.T, strict=True):
        values = draws[term.site]
        scaled = values * ratio.reshape(-1, *[1] * (values.ndim - 1))
        low, high = bounds(glm.model.latent[term.site])
        draws[term.site] = np.where((low < scaled) & (scaled < high), scaled, values)
