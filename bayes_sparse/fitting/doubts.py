"""Reasons, in words, not to trust a fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import ApproximationWarning, warn
from bayes_sparse.inference.engine import Fit
from bayes_sparse.inference.ep.engine import FIRST_UNRELIABLE_STAGE, EPState
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.selection import Neighbours
from bayes_sparse.structure.structure import Structure

# Against MCMC, GAMP's error bars hold up at a correlation of 0.5 and are 3 times too narrow at 0.9.
STRONG_CORRELATION = 0.75
DUPLICATE = 0.9999
LOPSIDED = 0.15  # Copies whose probabilities differ by this much would fail `validate`.


def of_run(fit: Fit) -> tuple[str, ...]:
    """What the run itself shows to be wrong."""
    if not fit.converged:
        last = fit.history["change"][-1]
        cause = "its numbers overflowed" if np.isnan(last) else f"its last change was {last:.2g}"
        return (
            f"{fit.engine.name.upper()} did not converge in {fit.n_iter} iterations: {cause}. "
            "Allow more iterations, or use a less sparse prior or another engine.",
        )
    if not fit.tuned:
        return (
            "Tuning did not converge, so the prior may not be the best one. Allow more "
            "iterations, or give the prior's parameters.",
        )
    if isinstance(fit.state, EPState) and fit.state.pace.stage >= FIRST_UNRELIABLE_STAGE:
        return (
            "Several different sets of correlated features explain the data about equally well, "
            "and EP could describe only one. Its inclusion probabilities and error bars are "
            "overconfident; predictions are less affected. Use MCMC, or a less sparse prior.",
        )
    return ()


def examined(structure: Structure, posterior: Posterior) -> Posterior:
    """With its interchangeable features, and the doubts that the design's correlations raise."""
    structure = replace(structure, model=posterior.model or structure.model)
    layout, sample = structure.data.layout, structure.data.sample
    inclusion, strength = np.zeros((2, sample.shape[1]))
    kept, deviation = len(layout.columns), posterior.deviation()
    inclusion[layout.columns] = posterior.inclusion[:kept]
    strength[layout.columns] = (abs(posterior.mean) / np.where(deviation, deviation, np.inf))[:kept]
    neighbours = Neighbours.of(sample, inclusion, strength)
    doubts = []
    if not structure.model.max_sum:
        doubts = _of_duplicates(structure, neighbours, inclusion)
        if posterior.engine == "gamp":
            doubts += _of_correlation(neighbours, *sample.shape)
    groups = tuple(neighbours.groups(inclusion))
    return replace(posterior, doubts=(*posterior.doubts, *doubts), groups=groups)


def _of_correlation(neighbours: Neighbours, rows: int, columns: int) -> list[str]:
    correlation = neighbours.typical_correlation()
    by_chance = np.sqrt(2 * np.log(columns + 1) / rows)
    if correlation <= max(STRONG_CORRELATION, by_chance):
        return []
    return [
        f"The leading features are strongly correlated with others (typically {correlation:.2f}), "
        "so GAMP's error bars and inclusion probabilities are overconfident. Predictions are less "
        "affected. Try the engine 'ep', on fewer features if need be."
    ]


def _of_duplicates(structure: Structure, neighbours: Neighbours, inclusion: Array) -> list[str]:
    """Equal columns under equal priors have equal inclusion probabilities."""
    names, columns, before = structure.names, structure.data.layout.columns, np.ones_like(inclusion)
    before[columns] = structure.model.prior_inclusion()[: len(columns)]
    copies = [g for g in neighbours.groups(inclusion, DUPLICATE) if not np.ptp(before[g])]
    if not (lopsided := [group for group in copies if np.ptp(inclusion[group]) > LOPSIDED]):
        return []
    listed = "; ".join(str((g if names is None else names[g]).tolist()) for g in lopsided[:5])
    return [
        "These features duplicate each other, yet the split of their inclusion probabilities is "
        f"lopsided: {listed}. Read each group as one feature, or drop the copies."
    ]


def announce(doubts: Sequence[str], converged: bool) -> None:
    if doubts:
        warn(" ".join(doubts), ApproximationWarning if converged else _not_converged())


@cache
def _not_converged() -> type[Warning]:
    """A warning that scikit-learn's filter catches too. Made late, since that import is slow."""
    from sklearn.exceptions import ConvergenceWarning

    return type("NotConverged", (ApproximationWarning, ConvergenceWarning), {})
