"""The exact posterior of a coding model whose dictionaries are known."""

from dataclasses import dataclass

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.progress import Progress
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.inference.coding.gibbs_kernel import Problem, sweep
from bayes_sparse.inference.mcmc.chains import Plan, run_chains
from bayes_sparse.posterior.convergence import (
    Mixing,
    check_mixing,
    r_hat_and_ess,
)
from bayes_sparse.structure.coding import POSITIONS, CodingStructure

_WARMUP = 500
_LEAST_DRAWS = 1000
_RANKED_CODES = 16


@dataclass(frozen=True)
class SampledCoding:
    """Draws of "codes", "rates" and "position", each of shape (chain, draw, ...)."""

    draws: dict[str, Array]
    mixing: Mixing

    @property
    def converged(self) -> bool:
        return self.mixing.mixed


def refusal(structure: CodingStructure) -> str:
    """Why this sampler cannot solve the structure, or nothing."""
    if structure.atom_scale is None:
        return ""
    return (
        "The compiled sampler needs known dictionaries: open ones can be permuted, so chains would "
        "never agree. Learn them with method='vem', and pass their mean."
    )


def sample_gibbs(
    structure: CodingStructure,
    budget: float,
    chains: int,
    draws: int | None,
    seed: int,
    n_jobs: int | None,
    progress: Progress,
) -> SampledCoding:
    """Take `draws` draws a chain or, if it is None, run until the chains have mixed."""
    shapes = {
        "codes": (len(structure.signals), structure.n_atoms),
        "rates": structure.alpha.shape,
        "position": (len(structure.hyperparameters),),
    }
    ends = np.cumsum([np.prod(shape) for shape in shapes.values()])
    least = draws or _LEAST_DRAWS
    need = 8.0 * (6 * chains * least * ends[-1] + len(structure.signals) * structure.n_atoms**2)
    require_memory(need, f"Sampling {ends[0]} codes", "Use fewer signals, or method='vem'.")
    with single_threaded_blas(), np.errstate(all="ignore"):
        problem = _problem(structure)
    judged: list[SampledCoding] = []

    def shortfall(rows: list[Array]) -> float:
        table = np.stack(rows)
        if not np.isfinite(table).all():
            raise ValueError(
                "The sampler ran out of precision: the noise is too small beside the signals, the "
                "atoms or the prior's scale beta/alpha. Raise it or rescale them."
            )
        parts = zip(shapes.items(), np.split(table, ends[:-1], axis=2), strict=True)
        named = {name: part.reshape(*part.shape[:2], *shape) for (name, shape), part in parts}
        with np.errstate(all="ignore"):
            mixing = check_mixing(_telling(named))
        judged[:] = [SampledCoding(named, mixing)]
        return 0.0 if draws else mixing.shortfall

    started = [
        _CodingChain(structure, problem, rng) for rng in np.random.default_rng(seed).spawn(chains)
    ]
    run_chains(started, Plan(_WARMUP, least, least, budget), shortfall, None, n_jobs, progress)
    return judged[0]


def _telling(draws: dict[str, Array]) -> dict[str, Array]:
    """What mixing is judged on. Ranking every code would take longer than drawing them."""
    codes = draws["codes"].reshape(*draws["codes"].shape[:2], -1)
    r_hat, ess = r_hat_and_ess(codes, ranked=False)
    worst = np.union1d(np.argsort(-r_hat)[:_RANKED_CODES], np.argsort(ess)[:_RANKED_CODES])
    return {
        name: part for name, part in (draws | {"codes": codes[..., worst]}).items() if part.size
    }


class _CodingChain:
    """It starts at a random distance from the prior's centre, and never from another engine."""

    def __init__(
        self, structure: CodingStructure, problem: Problem, rng: np.random.Generator
    ) -> None:
        self.problem, self.rng = problem, rng
        modes = POSITIONS[1:-1][structure.hyperparameters[:, 1:-1, 0].argmax(axis=1)]
        self.position = np.clip(modes + rng.uniform(-1, 1, len(modes)), *POSITIONS[[1, -2]])
        alpha, beta = structure.gamma_prior(structure.effects(self.position))
        self.rates = alpha / beta * rng.lognormal(size=alpha.shape)
        self.codes = rng.laplace(scale=1 / self.rates[structure.classes])
        k, factorisations = structure.n_atoms, 1 + problem.sets_noise.sum()
        self.seconds = 1e-9 * self.codes.size * factorisations * (60 + 2 * k + k**2 / 50)

    def run(self, draws: int, thin: int, adapting: bool) -> tuple[Array, float]:
        rows = []
        for _ in range(draws):
            sweep(self.problem, self.codes, self.rates, self.position, thin, self.rng)
            rows.append(np.concatenate([self.codes.ravel(), self.rates.ravel(), self.position]))
        return np.array(rows), draws * thin * self.seconds


def _problem(structure: CodingStructure) -> Problem:
    grams: list[Array] = []
    gram_of = np.empty(len(structure.signals), np.intp)
    b, weighted = (
        np.empty((len(gram_of), structure.n_atoms)),
        structure.precision * structure.signals,
    )
    for rows in structure.batches:
        atoms = structure.dictionaries[structure.dictionary_of[rows[0]]]
        distinct = structure.gram(rows, atoms)
        gram_of[rows], b[rows] = len(grams) + np.arange(len(distinct)), weighted[rows] @ atoms.T
        grams.extend(distinct)
    splines = np.array([spline.c for spline in structure.splines])
    return Problem(
        np.array(grams),
        gram_of,
        b,
        float(np.sum(weighted * structure.signals)),
        float(structure.n_observed),
        np.array(structure.classes, np.intp),
        structure.class_sizes.ravel(),
        np.array(structure.alpha, float, order="C"),
        np.array(structure.beta, float, order="C"),
        POSITIONS,
        splines.reshape(len(splines), 4, len(POSITIONS) - 1, 4),
        np.ptp(structure.hyperparameters[:, :, 1], axis=1) > 0,
    )
