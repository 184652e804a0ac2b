"""Dates as people write them. pandas parses them; this chooses the format that it is given."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.numbers import is_missing

ISO = "%Y-%m-%d"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?|\d{8}")
_DAY_AND_TIME = re.compile(
    r"(\d{1,4}[./-]\d\d?[./-]\d{1,4}|\d\d?[ /-]?[A-Za-z]{3,9}[ /-]?\d{2,4}"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4})(?:[ T:,]+(\d\d?:\d\d.*))?"
)
_FORMATS = (
    *(ISO, "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y"),
)
_LAST_SHORT_YEAR = 2039  # "55" is likelier a year of birth than 2055.
_EPOCH = pd.Timestamp(0, unit="s")


def looks_like_date(text: str) -> bool:
    return bool(_DAY_AND_TIME.fullmatch(text))


def looks_like_serial(text: str) -> bool:
    """Whether it may be a date that a spreadsheet shows as a count of days."""
    return bool(re.fullmatch(r"\d{5}(\.\d+)?", text))


def ambiguity(name: str, example: object) -> ValueError:
    return ValueError(
        f"the dates in {name!r}, such as {example!r}, are ambiguous: nothing shows the order of "
        "day, month and year. Write them as 2024-01-31, make them a category, or leave them out."
    )


def formats_of(texts: Sequence[str]) -> list[str]:
    """The formats that read the most texts, one for each result. Several leave the order open."""
    if all(map(_ISO_DATE.fullmatch, texts)):
        return [ISO]
    readings = {form: to_dates(texts, form) for form in _FORMATS}
    most = max(dates.count() for dates in readings.values())
    best: list[str] = []
    for form, dates in readings.items():
        if dates.count() == most > 0 and not any(dates.equals(readings[f]) for f in best):
            best.append(form)
    if best and best[0].startswith("%d") and "%m" in best[0]:
        # 23/01/31 may start with its year. Then its days, read as years, scatter more widely.
        form = best[0][2].join(["%y", "%m", "%d"])
        rival, dates = to_dates(texts, form), readings[best[0]]
        if rival.count() > most:
            return [form]
        if rival.count() == most and rival.max() - rival.min() < dates.max() - dates.min():
            best.append(form)
    return best


def read_dates(cells: Array, trained: str, name: str) -> tuple[pd.Series, Array]:
    """The dates of a column, NaT where there is none, and which cells are not dates at all."""
    codes, distinct = pd.factorize(np.array(cells.tolist(), object))
    is_filled = np.array([not is_missing(text) for text in distinct], bool)
    texts = distinct[is_filled].tolist()
    dates = to_dates(texts, _format_of_new_rows(texts, trained, name))
    for i in np.flatnonzero(dates.dt.year > date.today().year + 1):
        if not re.search(r"\d{4}", texts[i]):
            raise ValueError(
                f"the date {texts[i]!r} in {name!r} could be in {dates[i].year - 100} or in "
                f"{dates[i].year}. Write the years in full."
            )
    dates = dates.set_axis(np.flatnonzero(is_filled)).reindex(codes).reset_index(drop=True)
    return dates, is_filled[codes] & dates.isna().to_numpy()


def _format_of_new_rows(texts: Sequence[str], trained: str, name: str) -> str:
    """That of training, unless the texts can be read only in another."""
    if to_dates(texts, trained).notna().all():
        return trained
    forms = formats_of(texts)
    if len(forms) > 1 and trained not in forms:
        raise ambiguity(name, texts[0])
    return forms[0] if len(forms) == 1 else trained


def to_dates(texts: Sequence[str], form: str) -> pd.Series:
    """Times in UTC, with NaT for a text that is neither in this format nor in ISO's."""
    cells = pd.Series(texts, dtype=object)
    is_iso = cells.map(_ISO_DATE.fullmatch).notna()
    dates = _parsed(cells.where(is_iso), "ISO8601")
    if is_iso.all():
        return dates
    parts = cells[~is_iso].str.extract(f"^{_DAY_AND_TIME.pattern}$")
    days = _parsed(parts[0], form)
    if "%b" in form:
        days = days.fillna(_parsed(parts[0], form.replace("%b", "%B")))
    if form.endswith("%Y") and days.hasnans:
        short = _parsed(parts[0], form.replace("%Y", "%y"))
        days = days.fillna(
            short.mask(short.dt.year > _LAST_SHORT_YEAR, short - pd.DateOffset(years=100))
        )
    if days.count() and parts[1].count():
        days += _parsed("1970-01-01 " + parts[1].fillna("00:00"), "mixed") - _EPOCH
    return dates.fillna(days)


def in_days(dates: pd.Series) -> pd.Series:
    return (dates - _EPOCH) / pd.Timedelta(days=1)


def _parsed(texts: pd.Series, form: str) -> pd.Series:
    dates = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).dt.as_unit("us")
