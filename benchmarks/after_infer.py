"""What follows a fit, on the gallery's models: the two extra groups, and `predict` on new rows."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import bayes_sparse as bs
from benchmarks.gallery.models import GALLERY, Case
from benchmarks.gallery.tables import Arguments
from benchmarks.harness import one_core, table

NEW_ROWS = 100
# These have a latent number for each row, or no distribution of a row to draw from.
WITHOUT_NEW_ROWS = ("autoregression", "noisy_predictor", "predictor_with_gaps", "cox")


class Seconds(NamedTuple):
    name: str
    fit: float
    groups: float
    predict: float

    @property
    def allowed(self) -> float:
        return max(self.fit, 1.0)

    def cells(self) -> list[str]:
        times = ("–" if np.isnan(x) else f"{x:.2f}" for x in self[1:])
        return [self.name.replace("_", " "), *times]


def processor_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def some_rows(arguments: Arguments) -> Arguments:
    """The first rows, and one of each factor's last level, by which the models count levels."""
    by_row = {name: x for name, x in arguments.items() if len(x) == len(arguments["y"])}
    rows = [*range(NEW_ROWS), *(x.argmax() for x in by_row.values() if x.dtype.kind == "i")]
    return arguments | {name: x[rows] for name, x in by_row.items()}


def measure(name: str, case: Case, data: Path) -> Seconds:
    arguments, model = case.load(data), partial(case.model, other=False)
    infer = partial(bs.infer, model, **arguments)
    infer(draws=10)  # So that the plain call is not slowed by being the first.
    plain, fit = processor_seconds(infer)
    with_groups = processor_seconds(partial(infer, posterior_predictive=True, log_likelihood=True))
    predict = np.nan
    if name not in WITHOUT_NEW_ROWS:
        predict = processor_seconds(partial(bs.predict, model, fit, **some_rows(arguments)))[0]
    found = Seconds(name, plain, with_groups[0] - plain, predict)
    print(*found.cells(), sep="\t", flush=True)
    return found


def run(data: Path) -> str:
    """Prints every model's figures, and returns the middle and the worst."""
    with one_core(), threadpool_limits(1):
        found = [measure(*item, data) for item in GALLERY.items()]
    found.sort(key=lambda x: x.groups / x.allowed)
    predicted = [x for x in found if np.isfinite(x.predict)]
    slowest = max(predicted, key=lambda x: x.predict / x.allowed)
    shown = dict.fromkeys([found[len(found) // 2], found[-1], slowest])
    header = ["Model", "Fit, s", "The two groups, s", "`predict`, s"]
    return (
        f"{table(header, [x.cells() for x in shown])}\n\n"
        "The two groups add no more than the fit's own time, or a second, on "
        f"{sum(x.groups <= x.allowed for x in found)} of {len(found)} models, and `predict` on "
        f"{sum(x.predict <= x.allowed for x in predicted)} of {len(predicted)}."
    )
