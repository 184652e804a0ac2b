"""Solving a traced model by any method, with draws under the user's own site names."""

from dataclasses import dataclass, field, replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.clock import seconds_left
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.settings import current_settings
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.fitting.options import ENGINES, Options
from bayes_sparse.fitting.policy import models as policy
from bayes_sparse.fitting.solve import solve
from bayes_sparse.inference.mcmc.selection.engine import iteration_cost
from bayes_sparse.posterior.convergence import Convergence, Mixing, check_mixing, unconverged
from bayes_sparse.posterior.draws import draw_weights
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.ppl.coding_answer import coding_answer
from bayes_sparse.ppl.conjugate import as_normal_weights
from bayes_sparse.ppl.mcmc import Chains
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.recognition.independent import Independent
from bayes_sparse.ppl.recognition.reading import Reading
from bayes_sparse.ppl.recognition.recognise import Recognition, recognise
from bayes_sparse.ppl.recognition.refusal import listed
from bayes_sparse.ppl.recognition.rules.mixtures import Mixture
from bayes_sparse.ppl.recognition.verification import POSTERIOR_CHECKS, verify
from bayes_sparse.ppl.simulation import log_joint, simulate
from bayes_sparse.ppl.tracing import Point, TracedModel, agree
from bayes_sparse.structure.regression import Regression

METHODS = (*ENGINES, "vem", "mcmc")
TOLERANCE = 3e-3  # Tighter than an estimator's, whose tuning is the larger error.
_FEWEST_TO_MOVE = 50  # Draws of a chain. So many are never all alike by chance.


@dataclass(frozen=True)
class Answer:
    """Draws of the latent and deterministic sites, each of shape (chain, draw, ...)."""

    draws: Point
    convergence: Convergence
    description: str
    recognition: Recognition | None = None
    hyperparameters: str = ""  # What became of the hyperpriors, in words.
    doubts: tuple[Doubt, ...] = ()
    statistics: dict[str, Array] = field(default_factory=dict)
    log_evidence: float | None = None

    @property
    def method(self) -> str:
        return self.convergence.method

    @property
    def flat(self) -> Point:
        """The draws with the chains joined."""
        return {name: v.reshape(-1, *v.shape[2:]) for name, v in self.draws.items()}


def from_chains(chains: Chains) -> Answer:
    return Answer(
        chains.draws,
        chains.convergence,
        chains.summary,
        doubts=chains.doubts,
        statistics=chains.statistics,
    )


def _at_sites(convergence: Convergence, mixing: Mixing) -> Convergence:
    """With the figures of the function's own sites, which are those that ArviZ will show."""
    return replace(convergence, r_hat=mixing.r_hat, ess=mixing.ess, tail_ess=mixing.tail_ess)


def with_log_density(model: TracedModel, answer: Answer) -> Answer:
    """With "lp" among its statistics: the model's joint log density at each draw."""
    if "lp" in answer.statistics:
        return answer
    shape = next(iter(answer.draws.values())).shape[:2]
    lp = log_joint(model, answer.flat).reshape(shape)
    return replace(answer, statistics=answer.statistics | {"lp": lp})


def thinned(answer: Answer, count: int) -> Answer:
    """A hierarchy's chains with `count` draws each, or as many more as they need to have mixed."""
    chains, n = next(iter(answer.draws.values())).shape[:2]
    while isinstance(answer.recognition, Mixture) and count < n:
        kept = np.linspace(0, n - 1, count).astype(int)
        draws = {name: x[:, kept] for name, x in answer.draws.items()}
        if (mixing := check_mixing(draws)).mixed:
            return replace(
                answer,
                draws=draws,
                description=_exact_draws(chains * count, mixing),
                statistics={name: x[:, kept] for name, x in answer.statistics.items()},
                convergence=_at_sites(answer.convergence, mixing),
            )
        count = 3 * count // 2
    return answer


def _exact_draws(count: int, mixing: Mixing) -> str:
    return f"{count} draws from the compiled exact sampler; {mixing}"


def approximate(
    model: TracedModel, method: str, n: int, seed: int, chains: int = 4, draws: int | None = None
) -> Answer:
    """The answer of one of our engines. Raises `UnsupportedModel` if none fits.

    That is `n` independent draws or, from a sampler, `chains` chains of `draws` each.
    """
    n_jobs = current_settings().n_jobs or -1
    options = Options(method, seed=seed, n_jobs=n_jobs, chains=chains, draws=draws)
    with single_threaded_blas():
        recognition = recognise(model, method)
        if isinstance(recognition, RecognisedCoding):
            return Answer(
                **coding_answer(recognition, options, n)._asdict(), recognition=recognition
            )
        if isinstance(recognition, Mixture):
            return _of_mixture(recognition, options)
        return _rewritten(model, recognition, options) or _of_independent(recognition, options, n)


def _rewritten(model: TracedModel, stated: Independent, options: Options) -> Answer | None:
    """A hierarchy of Beta or Gamma numbers is sampled far sooner as one of Normal weights."""
    is_sampled = options.engine not in ("ep", "gamp")
    if not (other := is_sampled and as_normal_weights(model, stated.reading.weights)):
        return None
    try:
        if not isinstance(mixture := recognise(other, options.engine), Mixture):
            return None
        answer = _of_mixture(mixture, options)
    except UnsupportedModel:
        return None
    draws = {name: answer.draws[name] for name in model.latent | model.deterministic}
    description = _exact_draws(answer.statistics["lp"].size, check_mixing(draws))
    return replace(answer, draws=draws, description=description, recognition=stated, statistics={})


def _sampled(reading: Reading) -> str:
    return ", ".join(reading.hyperparameters) and f"sampled {', '.join(reading.hyperparameters)}"


def _of_mixture(mixture: Mixture, options: Options) -> Answer:
    reading, model = mixture.reading, mixture.reading.sites.model
    size = policy.Size(model.size, model.indicators, sum(step.size for step in model.tape.steps))
    by_nuts = policy.nuts_seconds(options.engine, size, seconds_left())
    run = solve(mixture.regression, replace(options, rival_cost=by_nuts))
    sample = run.sample
    assert sample and sample.locals is not None and sample.log_likelihood is not None
    chains, unit = sample.n_chains, sample.weights.data.reshape(sample.weights.shape)
    coordinates = mixture.coordinates(sample.positions, sample.locals, unit)
    of_rows = sample.log_likelihood.reshape(chains, -1)
    draws = _named(reading, coordinates, chains, "gibbs")
    mixing, doubts = check_mixing(draws), mixture.doubts
    if not run.convergence.converged:
        cause = f"the chains have not mixed at {listed(mixing.unmixed or [mixing.ess_site])}"
        if policy.nuts_seconds(options.engine, size, seconds_left()) < np.inf:
            raise UnsupportedModel(f"In our sampler {cause}: {mixing}.")
        doubts = (unconverged("gibbs", f"{cause} ({mixing})", run.doubts[0].remedy), *doubts)
    return Answer(
        draws,
        _at_sites(run.convergence, mixing),
        _exact_draws(sample.size, mixing),
        mixture,
        _sampled(reading),
        doubts,
        {"lp": _log_density(reading, coordinates, draws, of_rows)},
    )


def _log_density(
    reading: Reading, coordinates: tuple[Array, Array, Array], draws: Point, of_rows: Array
) -> Array:
    """The sampler knows the rows' part up to a constant, so they need not be visited again."""
    sites, stated = reading.sites, reading.lifter.roles.stated
    graph, priors = sites.graph, [x for name, x in sites.latent.items() if name not in stated]
    parts = [x.log_density for x in priors], [x.log_slope for x in sites.latent.values()]
    totals = [
        graph.sum(np.concatenate([graph.constant(np.zeros(1)), *map(np.ravel, x)])) for x in parts
    ]
    density, slope = graph.evaluate(totals, reading.given(*coordinates), of_rows.size)
    unnormalised = of_rows + (density - slope).reshape(of_rows.shape)
    exact = sites.model.by_jax({name: draws[name][0, 0] for name in sites.latent})
    return (
        unnormalised
        - unnormalised[0, 0]
        + sum(x.sum() for x in exact.evaluation.log_density.values())
    )


def _of_independent(independent: Independent, options: Options, n: int) -> Answer:
    reading, rng = independent.reading, np.random.default_rng(options.seed)
    if options.engine in ("ep", "gamp"):
        options = replace(options, tol=TOLERANCE)
    least = options.draws or _spare_draws(independent.regression, options.chains)
    with np.errstate(invalid="ignore"):  # A density of 0 at the start is told of below.
        posterior = solve(independent.regression, replace(options, draws=least))
    if sample := posterior.sample:
        chains = sample.n_chains
        sample = sample.thinned(options.draws or min(sample.size // chains, n), chains)
        _require_room(reading, sample.size)
        slab, stored = np.full(sample.weights.shape, np.nan), sample.weights.tocoo()
        slab[stored.coords] = stored.data
        coordinates = independent.coordinates(sample.positions, slab, ~np.isnan(slab), rng)
        _fill_from_the_prior(reading, *coordinates, rng)
        draws = _named(reading, coordinates, chains, "gibbs")
        _require_movement(reading, draws)
        mixing = check_mixing(draws)
        doubts = posterior.doubts
        if mixing.unmixed and not posterior.converged:
            finding = "The sites that have not mixed are {sites}."
            doubts += (Doubt("unmixed-sites", finding, facts={"sites": listed(mixing.unmixed)}),)
        convergence = _at_sites(posterior.convergence, mixing)
        description = _exact_draws(sample.size, mixing)
        return Answer(draws, convergence, description, independent, _sampled(reading), doubts)
    _require_room(reading, n)
    position, slab, included = _independent_draws(posterior, n, rng)
    if any(block.is_grouped for block in independent.regression.model.terms):
        slab[~included] = np.nan  # A group's slabs were drawn as if it were in.
    coordinates = independent.coordinates(position, slab, included, rng)
    _fill_from_the_prior(reading, *coordinates, rng)
    names, lattice = ", ".join(reading.hyperparameters), posterior.lattice
    return Answer(
        _named(reading, coordinates, 1, posterior.engine),
        posterior.convergence,
        posterior.convergence.describe(n),
        independent,
        hyperparameters=f"integrated over {names}, on a lattice of {len(lattice.positions)} points"
        if lattice
        else "",
        doubts=(*posterior.doubts, *independent.doubts),
        log_evidence=posterior.log_evidence + independent.log_constant,
    )


def _require_movement(reading: Reading, draws: Point) -> None:
    """Chains that start where the density is 0 refuse every move, and so agree perfectly."""
    for name, site in reading.sites.model.latent.items():
        values = draws[name]
        if (
            not site.is_discrete
            and values.shape[1] >= _FEWEST_TO_MOVE
            and not np.ptp(values, 1).any()
        ):
            raise UnsupportedModel(f"In our sampler the chains never moved at {name!r}.")


def _spare_draws(regression: Regression, chains: int) -> int:
    n_active = regression.model_at(0 * regression.start).prior_inclusion().sum()
    return policy.spare_draws(chains * iteration_cost(regression, n_active))


def _require_room(reading: Reading, n: int) -> None:
    size = reading.sites.model.size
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
    model = reading.sites.model
    if model.deterministic and not (
        reading.sites.deterministic
        and all(_has_jaxs_values(model, {x: v[k] for x, v in draws.items()}) for k in some)
    ):
        draws = model.with_deterministic({name: draws[name] for name in model.latent})
    return {
        name: v.reshape(chains, len(coordinates[0]) // chains, *v.shape[1:])
        for name, v in draws.items()
    }


def _has_jaxs_values(model: TracedModel, draw: Point) -> bool:
    ours = {name: draw[name] for name in model.deterministic}
    return agree(ours, model.by_jax(draw).deterministic)
