"""The baseline hazard of a survival model."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.shapes import floats, integers
from bayes_sparse._runtime.wording import phrase
from bayes_sparse.features.ids import id_text, positions_among
from bayes_sparse.features.missing import are_missing


@dataclass(frozen=True)
class Baseline:
    """The cumulative hazard of a row whose score is 0, as a step function for each stratum."""

    strata: list[str]  # Empty without strata.
    starts: Annotated[Array, integers()]  # Each stratum's first step, and then the number of steps.
    ends: Annotated[Array, floats("strata")]  # Each stratum's longest follow-up.
    times: Annotated[Array, floats("steps")]
    log_hazard: Annotated[Array, floats("draws", "steps")]

    def at(self, stratum: int, times: Array) -> Array:
        """Its logarithm: (times, draws)."""
        own = slice(*self.starts[stratum : stratum + 2])
        steps = np.pad(self.log_hazard[:, own].T, ((1, 0), (0, 0)), constant_values=-np.inf)
        return steps[np.searchsorted(self.times[own], times, "right")]

    def positions(self, strata: Any, n_rows: int) -> Array:
        """Of each new row's stratum."""
        if not self.strata and strata is None:
            return np.zeros(n_rows, int)
        if not self.strata:
            raise ValueError("The model was fitted without strata. Leave them out.")
        if strata is None:
            raise ValueError(
                f"Each stratum has its own baseline hazard. {phrase('Pass strata, from')} "
                f"{self.strata[:10]}."
            )
        names = stratum_names(strata)
        if len(names) not in (1, n_rows):
            raise ValueError(f"strata has {len(names)} entries, but X has {n_rows} rows.")
        positions = positions_among(names, self.strata)
        if (positions < 0).any():
            raise ValueError(
                f"The stratum {str(names[positions.argmin()])!r} was not in training, so its "
                f"baseline hazard is unknown. The model has {self.strata[:10]}."
            )
        return np.broadcast_to(positions, n_rows)

    def is_consistent(self) -> bool:
        starts, times = self.starts, self.times
        return (
            len(starts) - 1 == len(self.ends) == max(len(self.strata), 1)
            and (starts[0], starts[-1]) == (0, len(times))
            and bool(np.all(np.diff(starts) >= 0))
            and bool(np.isin(np.flatnonzero(np.diff(times) <= 0) + 1, starts).all())
            and self.strata == sorted(set(self.strata))
        )


def stratum_names(strata: Any) -> Array:
    """As text, in which 2 and 2.0 are one stratum."""
    values = np.ravel(np.asarray(strata, object))
    is_categorical = isinstance(getattr(strata, "dtype", None), pd.CategoricalDtype)
    if (is_gap := are_missing(strata if is_categorical else values)).any():
        raise ValueError(f"Row {is_gap.argmax()} has no stratum. Give every row one.")
    codes, distinct = pd.factorize(values)
    return np.array(list(map(id_text, distinct)))[codes]
