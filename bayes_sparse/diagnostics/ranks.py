"""The ranks of simulation-based calibration, and whether they are uniform."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayes_sparse._runtime.arrays import Array

_LEVEL = 0.01


def rank_of_truth(truth: Array, draws: Array, rng: np.random.Generator) -> Array:
    """For each entry, how many draws lie below the truth. Ties, as at a spike, fall at random."""
    below, tied = (draws < truth).sum(axis=0), (draws == truth).sum(axis=0)
    return np.ravel(below + rng.integers(0, tied + 1))


@dataclass(frozen=True, eq=False, repr=False)
class RankCalibration:
    """`ranks[site]` has shape (simulations, entries), with values from 0 to `draws`."""

    ranks: dict[str, Array]
    draws: int
    method: str
    n_unconverged: int

    @cached_property
    def table(self) -> pd.DataFrame:
        """For each site: the ranks' mean and spread as shares of a uniform's, and a p-value.

        A spread above 1 means that the posterior is too narrow. The entries of one simulation are
        not independent, so the tests are on their averages, across simulations.
        """
        rows = {}
        uniform_variance = ((self.draws + 1) ** 2 - 1) / 12
        for name, ranks in self.ranks.items():
            centred = (ranks - self.draws / 2) / np.sqrt(uniform_variance)
            bias, spread = centred.mean(axis=1), np.mean(centred**2, axis=1)
            p_value = min(1.0, 2 * min(_p_value(bias), _p_value(spread - 1)))
            rows[name] = (ranks.mean() / self.draws, np.sqrt(spread.mean()), p_value)
        return pd.DataFrame.from_dict(rows, "index", columns=["mean_rank", "spread", "p_value"])

    @property
    def verdict(self) -> str:
        """It is "fail" if some site's ranks are not uniform, at a level of 1% over all sites."""
        return "fail" if self.table["p_value"].min() * len(self.table) < _LEVEL else "pass"

    def plot(self, ax: Any = None) -> Any:
        from bayes_sparse.diagnostics.plots.comparison import calibration

        return calibration(self, ax=ax)

    def __repr__(self) -> str:
        simulations = len(next(iter(self.ranks.values())))
        lines = [
            f"Calibration of {self.method.upper()} over {simulations} simulations: {self.verdict}",
            self.table.to_string(float_format="{:.3f}".format),
        ]
        if self.n_unconverged:
            lines.append(f"The engine did not converge on {self.n_unconverged} of them.")
        return "\n\n".join(lines)


def _p_value(values: Array) -> float:
    error = max(values.std(ddof=1), 1e-12) / np.sqrt(len(values))
    return float(2 * stats.t.sf(abs(values.mean()) / error, len(values) - 1))
