"""Solving a traced model by any method, with draws under the user's own site names."""

from dataclasses import dataclass, field, replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.fitting.integration import integrate
from bayes_sparse.fitting.solve import ep_is_affordable, solve_glm
from bayes_sparse.inference.driver import History
from bayes_sparse.posterior.draws import draw_weights
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.ppl.coding_answer import solve_coding
from bayes_sparse.ppl.mcmc import Chains
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.recognition.glm import Conditional, RecognisedGLM
from bayes_sparse.ppl.recognition.recognise import recognise
from bayes_sparse.ppl.recognition.roles import bounds, hyperparameters_at, log_hyperprior
from bayes_sparse.ppl.recognition.verification import verify_at_draws
from bayes_sparse.ppl.tracing import Point, TracedModel
from bayes_sparse.structure.problem import PriorBlock

METHODS = ("auto", "gamp", "ep", "vem", "mcmc")
_UNCONVERGED_MASS = 0.05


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
        drawn, engine, converged, fixed, history = solve_coding(recognition, n, rng)
        answer = Answer(
            drawn, engine, converged, describe(engine, n), recognition, fixed, (), history
        )
    else:
        answer = _solve_glm(recognition, method, n, seed, rng)
    for name, values in answer.draws.items():
        if not np.isfinite(values).all():
            raise UnsupportedModel(f"Site {name!r} overflowed in {answer.method.upper()}.")
    ordered = {name: answer.draws[name] for name in model.latent}
    draws = {name: v[None] for name, v in model.with_deterministic(ordered).items()}
    return replace(answer, draws=draws)


def describe(method: str, n: int) -> str:
    return f"{n} independent draws from the {method.upper()} approximation, not a Markov chain"


def _blocks(glm: RecognisedGLM, conditional: Conditional) -> list[PriorBlock]:
    return [PriorBlock(p.prior, n) for p, n in zip(conditional.priors, glm.sizes, strict=True)]


def _solve_given(
    glm: RecognisedGLM, conditional: Conditional, engine: str, seed: int
) -> tuple[Posterior, float]:
    """The posterior at fixed hyperparameters, and the log evidence in the user's units."""
    likelihood, y, unit = conditional.observation.rows
    unit = np.broadcast_to(unit, len(y))
    X = glm.X * np.repeat(conditional.factors, glm.sizes)
    shifts = [
        np.broadcast_to(p.shift, n) for p, n in zip(conditional.priors, glm.sizes, strict=True)
    ]
    offset = (conditional.observation.offset + X @ np.concatenate(shifts)) / unit
    X /= unit[:, None]
    blocks = _blocks(glm, conditional)
    posterior = solve_glm(X, y, blocks, likelihood, offset=offset, engine=engine, seed=seed)
    return posterior, posterior.log_evidence - np.log(unit).sum()


def _solve_glm(
    glm: RecognisedGLM, engine: str, n: int, seed: int, rng: np.random.Generator
) -> Answer:
    model, roles = glm.model, glm.roles
    if engine == "auto" and roles.hyperparameters:  # Evidence is comparable within one engine only.
        engine = "ep" if ep_is_affordable(*glm.X.shape) else "gamp"

    def solve(position: Array) -> tuple[float, tuple[Conditional, Posterior, float]]:
        conditional = glm.given(hyperparameters_at(model, roles, position))
        posterior, evidence = _solve_given(glm, conditional, engine, seed)
        density = evidence + log_hyperprior(model, roles, conditional.evaluation, position)
        return density, (replace(conditional, observation=glm.observation), posterior, density)

    lattice = integrate(solve, len(roles.hyperparameters))
    parts = []
    counts = rng.multinomial(n, lattice.probabilities)
    for k in np.flatnonzero(counts):
        conditional, posterior, _ = lattice.solutions[k]
        # Spread the hyperparameters over their cell, so that their histograms are not combs.
        jitter = rng.uniform(-0.5, 0.5, (counts[k], len(lattice.steps))) @ lattice.steps
        positions = lattice.positions[k] + jitter
        slab, included = draw_weights(posterior, _blocks(glm, conditional), counts[k], rng)
        part = hyperparameters_at(model, roles, positions)
        for prior, values, gates in zip(
            conditional.priors, glm.by_term(slab), glm.by_term(included), strict=True
        ):
            part |= prior.site_values(values, gates, rng)
        parts.append(part)
    draws = parts[0]
    if roles.hyperparameters:
        draws = {name: np.concatenate([part[name] for part in parts]) for name in draws}
        factors = np.repeat([solution[0].factors for solution in lattice.solutions], counts, axis=0)
        _keep_weights(glm, draws, factors / glm.factors(draws))
        order = rng.permutation(n)
        draws = {name: values[order] for name, values in draws.items()}
    verify_at_draws(glm, draws)

    _, best, density = lattice.solutions[lattice.probabilities.argmax()]
    unconverged = lattice.probabilities @ [not s[1].converged for s in lattice.solutions]
    cell = abs(np.linalg.det(lattice.steps))
    names = ", ".join(roles.hyperparameters)
    return Answer(
        draws,
        best.engine,
        bool(unconverged < _UNCONVERGED_MASS),
        describe(best.engine, n),
        glm,
        names and f"integrated over {names}, on a lattice of {len(counts)} points",
        best.doubts if best.converged else (),
        best.history,
        log_evidence=float(density - np.log(lattice.probabilities.max()) + np.log(cell)),
    )


def _keep_weights(glm: RecognisedGLM, draws: Point, ratios: Array) -> None:
    """Rescale non-centred sites, so that moving a scale in its cell leaves the weights alone."""
    for term, ratio in zip(glm.roles.terms, ratios.T, strict=True):
        values = draws[term.site]
        scaled = values * ratio.reshape(-1, *[1] * (values.ndim - 1))
        low, high = bounds(glm.model.latent[term.site])
        draws[term.site] = np.where((low < scaled) & (scaled < high), scaled, values)
