"""Reading y: how long each row was followed, and whether that ended in the event."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import row_of
from bayes_sparse.features.encoding import as_pandas
from bayes_sparse.features.missing import are_missing
from bayes_sparse.results.baseline import stratum_names

COLUMNS = ("time", "event", "entry", "strata")
_FORMS = (
    'y must be a DataFrame with the columns "time" and "event", and if need be "entry" and '
    '"strata"; or scikit-survival\'s structured array'
)


@dataclass(frozen=True)
class FollowUp:
    """A row is at risk after `entry`, up to and including `time`."""

    time: Array
    event: Array
    entry: Array  # −1 where it was at risk from the start, so that an event at time 0 counts.
    strata: Array  # Positions in `names`.
    names: list[str]  # Empty without strata.

    @classmethod
    def of(cls, y: Any) -> Self:
        table = _as_table(y)
        time, event = _times(table["time"], "time"), _events(table["event"])
        entry = _times(table["entry"], "entry") if "entry" in table else np.zeros(len(time))
        if (is_late := (entry >= time) & (entry > 0)).any():
            row = int(is_late.argmax())
            raise ValueError(
                f"In {row_of(row, 'y')}, the subject enters at {entry[row]:g} and leaves at "
                f"{time[row]:g}. An entry must come before its time, on the same clock."
            )
        names, strata = np.zeros(0, str), np.zeros(len(time), int)
        if "strata" in table:
            names, strata = np.unique(stratum_names(table["strata"]), return_inverse=True)
        return cls(time, event, np.where(entry > 0, entry, -1.0), strata, names.tolist())

    def arrays(self, rows: Array | slice = slice(None)) -> list[Array]:
        """The arguments of `RiskSets.of`."""
        return [each[rows] for each in (self.time, self.event, self.entry, self.strata)]


def _as_table(y: Any) -> pd.DataFrame:
    y = as_pandas(y)
    fields = getattr(getattr(y, "dtype", None), "names", None)
    if not (fields or isinstance(y, dict) or hasattr(y, "columns")):
        fault = "is None" if y is None else f"has no named columns, being a {type(y).__name__}"
        raise ValueError(
            f"GAMPSurvival requires y to be passed, but the target y {fault}. {_FORMS}."
        )
    table = pd.DataFrame({name: y[name] for name in fields or getattr(y, "columns", y)})
    table = table.rename(columns=lambda name: str(name).lower())
    if fields and len(fields) == 2 and table.dtypes.iloc[0] == np.dtype(bool):
        table = table.set_axis(["event", "time"], axis=1)  # scikit-survival goes by position.
    if not {*COLUMNS[:2]} <= {*table} <= {*COLUMNS} or table.columns.has_duplicates:
        raise ValueError(f"{_FORMS}. It has {list(table)[:10]}: rename or leave out the others.")
    return table


def _times(column: pd.Series, name: str) -> Array:
    if column.dtype.kind in "mMb":
        raise ValueError(
            f"The {name} must be a number, not {column.dtype}. For dates, pass the days between "
            "them, as in (end - start).dt.days."
        )
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if not (is_valid := np.isfinite(values) & (values >= 0)).all():
        row = int(is_valid.argmin())
        kind = "negative" if values[row] < 0 else "missing or not a finite number"
        raise ValueError(
            f"The {name} in {row_of(row, 'y')} is {kind}: {column.iloc[row]}. Correct it, or leave "
            "the row out."
        )
    return values


def _events(column: pd.Series) -> Array:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if (is_gap := are_missing(column)).any():
        row = row_of(int(is_gap.argmax()), "y")
        raise ValueError(f"The event in {row} is missing. Give 1 or 0.")
    if not np.isin(values, (0, 1)).all():
        marks = column.unique().tolist()
        raise ValueError(
            f"The event must be 1 or True where it happened, and 0 or False where the row was "
            f"censored, but it holds {marks[:6]}. Compare it with the value that means the event, "
            'as in status == 2 or status == "dead".'
        )
    return values
