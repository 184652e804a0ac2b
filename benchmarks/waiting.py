"""How far fits run over `max_time`, and how long the first fit on a machine takes."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_sparse as bs
from bayes_sparse._runtime.clock import timed_fit
from benchmarks.datasets import autoregressive, folds, many_classes
from benchmarks.harness import first_call_seconds, table

LIMITS = (0.2, 1.0, 4.0)
README_EXAMPLE = """
from sklearn.datasets import load_diabetes
import bayes_sparse as bs
X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
bs.GAMPRegressor().fit(X, y).summary()
"""


def slow_fits(data: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    classifier, rng = bs.GAMPClassifier, np.random.default_rng(0)
    for task, engine in [("ALLAML", "auto"), ("polarity", "auto"), ("BASEHOCK counts", "gibbs")]:
        fold = next(folds(data, task))
        fit = partial(classifier(engine=engine).fit, fold.X_train, fold.y_train)
        yield f'{task}, `"{engine}"`', fit
    yield "Isolet, 26 classes", partial(classifier().fit, *many_classes(data, "Isolet"))
    diamonds = pd.read_csv(data / "tables/diamonds.csv.gz", index_col="rownames")
    yield "diamonds, cut", partial(classifier().fit, diamonds, diamonds.pop("cut"))
    X = autoregressive(rng, 2000, 1500, 0.95)
    score = X[:, ::50].sum(axis=1) / 5
    counts = rng.poisson(100 * np.exp(score))
    yield "2000 × 1500, counts", partial(bs.GAMPRegressor(likelihood="poisson").fit, X, counts)
    yield 'The same, `"ep"`', partial(classifier(engine="ep").fit, X, score > 0)
    times = pd.DataFrame({"time": rng.exponential(np.exp(-score)), "event": True})
    yield "The same, survival", partial(bs.GAMPSurvival().fit, X, times)


def limited_seconds(fit: Callable[[], object], limit: float) -> float:
    """By the fit's own clock, which leaves out compiling."""
    with bs.settings(max_time=limit, n_jobs=1), timed_fit() as clock:
        fit()
    return clock.elapsed


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    rows = [
        [name, *(f"{limited_seconds(fit, limit):.2f}" for limit in LIMITS)]
        for name, fit in slow_fits(data)
    ]
    allowed = ["Allowed", *(f"{1.25 * limit + 1:.2f}" for limit in LIMITS)]
    cold, warm = first_call_seconds("", README_EXAMPLE)
    return (
        table(["Seconds, at `max_time` of", *(f"{limit:g}" for limit in LIMITS)], [*rows, allowed])
        + f"\n\nThe diabetes example takes {cold:.1f} s in a new process with an empty compile "
        f"cache, imports included: {cold / warm:.1f} times its {warm:.1f} s with a full one."
    )
