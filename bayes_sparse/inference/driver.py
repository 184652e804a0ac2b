"""The one loop that every iterative engine runs in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.clock import is_out_of_time
from bayes_sparse._runtime.threads import stop_if_cancelled

State = TypeVar("State")
Info: TypeAlias = dict[str, float]
History: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class Run(Generic[State]):
    """Where a loop ended. `history` stacks each entry of the steps' infos."""

    state: State
    converged: bool
    n_iter: int
    history: History


def iterate(
    step: Callable[[State], tuple[State, Info]],
    state: State,
    *,
    tol: float,
    max_iter: int,
    progress: Callable[[int, Info], None] | None = None,
) -> Run[State]:
    """Repeat `step` until the "change" in its info is at most `tol`, or the time is up.

    A step that cannot go on reports a change of NaN, and returns its last sound state.
    """
    infos: list[Info] = []
    converged = False
    while not converged and len(infos) < max_iter and not (infos and is_out_of_time()):
        stop_if_cancelled()
        state, info = step(state)
        infos.append(info)
        if progress:
            progress(len(infos), info)
        if np.isnan(info["change"]):
            break
        converged = bool(info["change"] <= tol)
    history = {key: np.array([info[key] for info in infos]) for key in (infos[0] if infos else ())}
    return Run(state, converged, len(infos), history)
