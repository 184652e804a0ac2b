"""Dates as people write them."""

import re

import pandas as pd

from bayes_sparse.estimators.glm.table import ISO_DATE

_LOCAL_DATE = re.compile(
    r"(\d\d?[./-]\d\d?[./-]\d\d(\d\d)?|\d{4}[./]\d\d?[./]\d\d?"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d\d(\d\d)?|[A-Za-z]{3,9} \d\d?, \d{4})( \d\d?:\d\d.*)?"
)
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S")


def are_dates(texts: list[str]) -> bool:
    return all(ISO_DATE.fullmatch(text) or _LOCAL_DATE.fullmatch(text) for text in texts)


def in_iso_form(texts: list[str]) -> list[str] | None:
    """The texts as 2024-01-31, if they are dates that can be read in only one way."""
    if all(map(ISO_DATE.fullmatch, texts)):
        return texts
    if not are_dates(texts):
        return None
    tried = (pd.to_datetime(texts, format=d + t, errors="coerce") for d in _DAYS for t in _TIMES)
    readings = {tuple(dates.astype(str)) for dates in tried if not dates.hasnans}
    return list(readings.pop()) if len(readings) == 1 else None
