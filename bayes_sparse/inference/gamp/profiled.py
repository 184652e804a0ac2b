"""GAMP for rows that are independent given something that they share, such as a baseline hazard.

That is refitted before each sweep, and reaches the rows' formula through their y.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.driver import Info
from bayes_sparse.inference.gamp.swept import SweptGAMP, SweptState
from bayes_sparse.structure.model import Model


@dataclass(frozen=True)
class ProfiledGAMP(SweptGAMP):
    def step(self, state: SweptState, model: Model) -> tuple[SweptState, Info]:
        before, weight = state.rows.y, self.block.weight
        y = _refitted(state, model)[0]
        state, info = super().step(replace(state, rows=state.rows._replace(y=y)), model)
        moved = np.average(abs(y - before) / (abs(y) + abs(before) + 1e-300), weights=weight)
        return state, {"change": float(np.maximum(info["change"], moved))}

    def log_evidence(self, state: SweptState, model: Model) -> float:
        return super().log_evidence(state, model) + _refitted(state, model)[1]


def _refitted(state: SweptState, model: Model) -> tuple[Array, float]:
    y, weight, p, tau_p = state.rows
    return model.likelihood.refitted(y, weight, model.observe(y, p, tau_p)[1])
