"""Solving a traced model by any method, with draws under the user's own site names."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.fitting.options import ENGINES, Options
from bayes_sparse.fitting.solve import solve
from bayes_sparse.inference.driver import History
from bayes_sparse.inference.hierarchy.engine import DRAWS, ON_TAILS
from bayes_sparse.inference.spike_slab.engine import predicted_iteration
from bayes_sparse.posterior.draws import draw_weights
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.ppl.coding_answer import solve_coding
from bayes_sparse.ppl.mcmc import Chains
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.recognition.independent import Independent
from bayes_sparse.ppl.recognition.reading import Reading
from bayes_sparse.ppl.recognition.recognise import Recognition, recognise
from bayes_sparse.ppl.recognition.rules.mixtures import Mixture
from bayes_sparse.ppl.recognition.verification import POSTERIOR_CHECKS, verify
from bayes_sparse.ppl.simulation import simulate
from bayes_sparse.ppl.tracing import Point, TracedModel
from bayes_sparse.structure.regression import Regression

METHODS = (*ENGINES, "vem", "mcmc")
TOLERANCE = 3e-3  # Tighter than an estimator's, whose tuning is the larger error.


@dataclass(frozen=True)
class Answer:
    """Draws of the latent and deterministic sites, each of shape (chain, draw, ...)."""

    draws: Point
    method: str
    converged: bool
    description: str
    recognition: Recognition | None = None
    hyperparameters: str = ""  # What became of the hyperpriors, in words.
    doubts: tuple[str, ...] = ()
    history: History = field(default_factory=dict)
    statistics: dict[str, Array] = field(default_factory=dict)
    log_evidence: float | None = None
    precision: dict[str, float] = field(default_factory=dict)  # A sampler's R-hat, ESS and error.

    @property
    def flat(self) -> Point:
        """The draws with the chains joined."""
        return {name: v.reshape(-1, *v.shape[2:]) for name, v in self.draws.items()}


def from_chains(chains: Chains) -> Answer:
    return Answer(
        chains.draws,
        "mcmc",
        chains.converged,
        chains.summary,
        doubts=chains.doubts,
        statistics=chains.statistics,
    )


def approximate(
    model: TracedModel, method: str, n: int, seed: int, chains: int = 4, draws: int | None = None
) -> Answer:
    """The answer of one of our engines. Raises `UnsupportedModel` if none fits.

    That is `n` independent draws or, from a sampler, `chains` chains of `draws` each.
    """
    options = Options(method, seed=seed, n_jobs=-1, chains=chains, draws=draws)
    with single_threaded_blas():
        recognition = recognise(model, method)
        if isinstance(recognition, RecognisedCoding):
            return Answer(
                **solve_coding(recognition, options, n)._asdict(), recognition=recognition
            )
        if isinstance(recognition, Mixture):
            return _of_mixture(recognition, options)
        return _of_independent(recognition, options, n)


def describe(method: str, n: int) -> str:
    return f"{n} independent draws from the {method.upper()} approximation, not a Markov chain"


def _sampled(reading: Reading) -> str:
    return ", ".join(reading.hyperparameters) and f"sampled {', '.join(reading.hyperparameters)}"


def _of_mixture(mixture: Mixture, options: Options) -> Answer:
    run, reading = solve(mixture.structure, options), mixture.reading
    chains, n = run.draws.unit.shape[:2]
    unit, position, local = (x.reshape(chains * n, x.shape[2]) for x in run.draws)
    draws = _named(reading, mixture.coordinates(position, local, unit), chains, "gibbs")
    return Answer(
        draws,
        "gibbs",
        run.converged,
        f"{chains * n} draws from the compiled exact sampler; largest R-hat {run.r_hat:.3f}, "
        f"smallest ESS {run.ess:.0f}",
        mixture,
        _sampled(reading),
        run.doubts,
        run.history,
        precision={"r_hat": run.r_hat, "ess": run.ess},
    )


def _of_independent(found: Independent, options: Options, n: int) -> Answer:
    reading, rng = found.reading, np.random.default_rng(options.seed)
    if options.engine in ("ep", "gamp"):
        options = replace(options, tol=TOLERANCE)
    least = options.draws or _cheap_draws(found.structure, options.chains)
    posterior = solve(found.structure, replace(options, draws=least))
    answer = partial(
        Answer,
        method=posterior.engine,
        converged=posterior.converged,
        recognition=found,
        doubts=posterior.doubts,
        history=posterior.history,
    )
    if sample := posterior.sample:
        chains = sample.n_chains
        sample = sample.thinned(options.draws or min(sample.size // chains, n), chains)
        _require_room(reading, sample.size)
        slab, stored = np.full(sample.weights.shape, np.nan), sample.weights.tocoo()
        slab[stored.coords] = stored.data
        coordinates = found.coordinates(sample.positions, slab, ~np.isnan(slab), rng)
        _fill_from_the_prior(reading, *coordinates, rng)
        return answer(
            _named(reading, coordinates, chains, "gibbs"),
            description=sample.description("gibbs"),
            hyperparameters=_sampled(reading),
            precision={x: getattr(sample, x) for x in ("r_hat", "ess", "inclusion_error")},
        )
    _require_room(reading, n)
    position, slab, included = _independent_draws(posterior, n, rng)
    if any(block.is_grouped for block in found.structure.model.blocks):
        slab[~included] = np.nan  # A group's slabs were drawn as if it were in.
    coordinates = found.coordinates(position, slab, included, rng)
    _fill_from_the_prior(reading, *coordinates, rng)
    names, lattice = ", ".join(reading.hyperparameters), posterior.lattice
    return answer(
        _named(reading, coordinates, 1, posterior.engine),
        description=describe(posterior.engine, n),
        hyperparameters=f"integrated over {names}, on a lattice of {len(lattice.positions)} points"
        if lattice
        else "",
        log_evidence=posterior.log_evidence + found.log_constant,
    )


def _cheap_draws(structure: Regression, chains: int) -> int:
    """The sampler stops once means are precise, but ArviZ will be asked for quantiles too."""
    stated = structure.hyperparameters
    typical = stated.fix(structure, np.zeros(stated.size))[0] if stated else structure
    seconds = chains * predicted_iteration(structure, typical.model.prior_inclusion())
    return int(min(ON_TAILS / seconds, DRAWS))


def _require_room(reading: Reading, n: int) -> None:
    size = sum(site.value.size for site in reading.sites.model.latent.values())
    require_memory(32.0 * n * size, f"Drawing {size} numbers {n} times", "Ask for fewer draws.")


def _independent_draws(
    posterior: Posterior, n: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The position, the slabs and the indicators."""
    if (lattice := posterior.lattice) is None:
        return np.zeros((n, 0)), *draw_weights(posterior, n, rng)
    counts = rng.multinomial(n, lattice.probabilities)
    cells = [draw_weights(lattice.solutions[k], counts[k], rng) for k in np.flatnonzero(counts)]
    # Spread the hyperparameters over their cell, so that their histograms are not combs.
    jitter = rng.uniform(-0.5, 0.5, (n, len(lattice.steps))) @ lattice.steps
    positions, order = np.repeat(lattice.positions, counts, axis=0) + jitter, rng.permutation(n)
    slab, included = (np.concatenate(parts)[order] for parts in zip(*cells, strict=True))
    return positions[order], slab, included


def _fill_from_the_prior(
    reading: Reading, position: Array, local: Array, unit: Array, rng: np.random.Generator
) -> None:
    """NaN stands for a slab that is switched off, of which the data say nothing."""
    for name, span in reading.weights.items():
        if not (is_missing := np.isnan(values := unit[:, span])).any():
            continue
        latent, count = reading.sites.latent[name], np.count_nonzero(is_missing)
        if latent.kind in ("Normal", "Laplace"):
            values[is_missing] = (rng.normal if latent.kind == "Normal" else rng.laplace)(
                size=count
            )
            continue
        draws = reading.site_values(position, local, np.nan_to_num(unit))
        others = {key: draws[key] for key in reading.sites.latent if key != name}
        fresh = simulate(reading.sites.model, others, len(unit), [name], int(rng.integers(2**31)))
        standard = fresh[name]
        if latent.kind == "Student-t":
            loc, scale = reading.at_sites(
                [
                    np.broadcast_to(latent.parameters[key], latent.value.shape)
                    for key in ("loc", "scale")
                ],
                draws,
            )
            standard = (standard - loc) / scale
        values[is_missing] = standard.reshape(values.shape)[is_missing]


def _named(
    reading: Reading, coordinates: tuple[Array, Array, Array], chains: int, method: str
) -> Point:
    some = np.linspace(0, len(coordinates[0]) - 1, POSTERIOR_CHECKS).astype(int)
    verify(reading, *(each[some] for each in coordinates))
    draws = reading.site_values(*coordinates)
    for name in reading.sites.latent:
        if not np.isfinite(draws[name]).all():
            raise UnsupportedModel(f"Site {name!r} overflowed in {method.upper()}.")
    return {name: v.reshape(chains, -1, *v.shape[1:]) for name, v in draws.items()}
