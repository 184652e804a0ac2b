"""Discrepancies between two sets of draws, with the part that is Monte Carlo error taken out.

A largest error has two standard errors subtracted. A median or mean error has its noise subtracted
in quadrature, which is the smaller allowance: noise averages out there.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.diagnostics.report import Check
from bayes_sparse.posterior.mixing import r_hat_and_ess
from bayes_sparse.ppl.recognition.glm import RecognisedGLM
from bayes_sparse.ppl.recognition.terms import term_weights
from bayes_sparse.ppl.tracing import Point

# Gives the labels of a site's entries.
Labeller = Callable[[str], list[str]]

_FEWEST_NON_ZERO = 20  # A weight included in fewer draws has no standard deviation worth comparing.
_MOST_ROWS = 500
_MOST_DRAWS = 1000  # For each chain, in predictions.


@dataclass(frozen=True)
class Gap:
    """Two estimates of some means. `noise` is the standard error of their difference."""

    fast_mean: Array
    mcmc_mean: Array
    fast_sd: Array
    mcmc_sd: Array
    noise: Array
    r_hat: Array
    ess: Array

    @classmethod
    def between(cls, fast: Array, mcmc: Array, ranked: bool = True) -> "Gap":
        """From draws of shapes (draws, entries) and (chains, draws, entries)."""
        r_hat, ess = r_hat_and_ess(mcmc, ranked)
        fast_sd, mcmc_sd = fast.std(axis=0), mcmc.std(axis=(0, 1))
        effective = np.nan_to_num(ess, nan=mcmc.shape[0] * mcmc.shape[1])
        noise = np.sqrt(fast_sd**2 / len(fast) + np.maximum(fast_sd, mcmc_sd) ** 2 / effective)
        return cls(fast.mean(axis=0), mcmc.mean(axis=(0, 1)), fast_sd, mcmc_sd, noise, r_hat, ess)

    @property
    def size(self) -> Array:
        return np.abs(self.fast_mean - self.mcmc_mean)

    @property
    def certain(self) -> Array:
        return np.maximum(self.size - 2 * self.noise, 0)

    @property
    def typical(self) -> Array:
        return np.sqrt(np.maximum(self.size**2 - self.noise**2, 0))

    @property
    def unit(self) -> Array:
        """MCMC's standard deviation or, for a weight that it never included, the engine's."""
        return np.where(self.mcmc_sd > 0, self.mcmc_sd, np.maximum(self.fast_sd, 1e-300))

    def table(self, labels: list[str]) -> pd.DataFrame:
        columns = {
            "fast_mean": self.fast_mean,
            "mcmc_mean": self.mcmc_mean,
            "fast_sd": self.fast_sd,
            "mcmc_sd": self.mcmc_sd,
            "error": self.size / self.unit,
            "sd_ratio": self.fast_sd / np.where(self.mcmc_sd > 0, self.mcmc_sd, np.nan),
            "fast_inclusion": np.nan,
            "mcmc_inclusion": np.nan,
            "inclusion_error": np.nan,
            "r_hat": self.r_hat,
            "ess": self.ess,
        }
        return pd.DataFrame(columns, index=pd.Index(labels, name="parameter"))


def compare_glm(
    glm: RecognisedGLM, fast: Point, mcmc: Point, chains: int, labeller: Labeller
) -> tuple[pd.DataFrame, list[Check]]:
    """`fast` and `mcmc` are flat draws of every site."""

    def gap(of: Callable[[Point], Array]) -> Gap:
        ours, theirs = of(fast), of(mcmc)
        return Gap.between(ours.reshape(len(ours), -1), theirs.reshape(chains, -1, theirs[0].size))

    tables, weights, inclusions, ratios = [], [], [], []
    for k, term in enumerate(glm.roles.terms):

        def product(draws: Point, k: int = k) -> Array:
            return term_weights(glm.model, glm.roles.terms[k], draws) * glm.factors(draws)[:, [k]]

        site = glm.weight_site(term, product(mcmc), mcmc)
        name = site or (
            f"{term.indicator}*{term.site}" if term.indicator else f"scaled {term.site}"
        )
        weights.append(gap(_site(site) if site else product))
        table = weights[-1].table(row_labels(name, labeller(term.site)))
        seen = np.minimum(*(np.count_nonzero(product(draws), axis=0) for draws in (fast, mcmc)))
        ratios.append(table["sd_ratio"].to_numpy()[seen >= _FEWEST_NON_ZERO])
        if term.indicator:
            inclusions.append(included := gap(_site(term.indicator)))
            table["fast_inclusion"], table["mcmc_inclusion"] = (
                included.fast_mean,
                included.mcmc_mean,
            )
            table["inclusion_error"] = included.size
        tables.append(table)
    hyperparameters = {name: gap(_site(name)) for name in glm.roles.hyperparameters}
    tables += [part.table([name]) for name, part in hyperparameters.items()]

    median = np.median(np.concatenate([part.typical / part.unit for part in weights]))
    largest = max(
        (part.certain / part.unit).max() for part in (*weights, *hyperparameters.values())
    )
    checks = [
        Check("median error of a mean", median, 0.10, 0.25),
        Check("largest error of a mean", largest, 0.35, 0.75),
    ]
    if len(ratio := np.concatenate(ratios)):
        with np.errstate(divide="ignore"):
            either_way = np.exp(abs(np.median(np.log(ratio))))
        checks.append(Check("median ratio of deviations", either_way, 1.25, 1.5))
    if inclusions:
        mean = np.concatenate([part.typical for part in inclusions]).mean()
        checks += [
            Check("mean error of inclusion", mean, 0.03, 0.10),
            Check(
                "largest error of inclusion", max(p.certain.max() for p in inclusions), 0.15, 0.30
            ),
        ]
    return pd.concat(tables), [*checks, _check_predictions(glm, fast, mcmc, chains)]


def _check_predictions(glm: RecognisedGLM, fast: Point, mcmc: Point, chains: int) -> Check:
    rows = slice(None, None, -(-len(glm.X) // _MOST_ROWS))
    theirs = glm.weights(mcmc).reshape(chains, -1, glm.X.shape[1])
    theirs = theirs[:, :: -(-theirs.shape[1] // _MOST_DRAWS)]
    scores = [w @ glm.X[rows].T + glm.observation.offset[rows] for w in (glm.weights(fast), theirs)]
    if glm.observation.is_binary:
        gap = Gap.between(*map(glm.observation.probability, scores))
        return Check("mean error of a predicted probability", gap.typical.mean(), 0.025, 0.05)
    gap = Gap.between(*scores)
    return Check("median error of a prediction", np.median(gap.typical / gap.unit), 0.10, 0.25)


def _site(name: str) -> Callable[[Point], Array]:
    return lambda draws: draws[name]


def row_labels(name: str, entries: list[str]) -> list[str]:
    return [f"{name}[{entry}]" if entry else name for entry in entries]
