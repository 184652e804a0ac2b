"""The JAX back end against the compiled one, on whichever device JAX finds."""

import warnings
from functools import partial
from os import cpu_count

import jax
import numpy as np

import bayes_sparse as bs
from bayes_sparse._runtime.precision import double_precision
from benchmarks.harness import gamp_steps, table, timed

SHAPES = [(2_000, 1_000), (20_000, 2_000), (100_000, 5_000)]
PASSES = 3  # Over X in an iteration: the scores, the messages, and the curvature along the step.


def classification(rows: int, columns: int) -> list[str]:
    rng = np.random.default_rng(0)
    X, w = rng.standard_normal((rows, columns)), rng.standard_normal(columns)
    y = X @ (w * (np.arange(columns) < columns // 20)) / np.sqrt(columns / 80)
    y = y > rng.standard_normal(rows)
    models = [
        bs.GAMPClassifier(engine="gamp", **options)
        for options in ({}, {"n_jobs": -1}, {"backend": "jax"})
    ]
    models[0].fit(X[:2_000], y[:2_000])  # Loads the compiled kernels.
    first = timed(partial(models[2].fit, X, y))[0]
    seconds = [timed(partial(model.fit, X, y), 2)[0] for model in models]
    with gamp_steps() as steps:
        models[2].fit(X, y)
    with double_precision():
        on_device = jax.device_put(X)
        limit = PASSES * timed(lambda: on_device.sum().block_until_ready(), 5)[0]
    apart = np.abs(models[0].inclusion_probability_ - models[2].inclusion_probability_).max()
    return [
        f"{rows:,} × {columns:,}",
        *(f"{each:.2f}" for each in seconds[:2]),
        f"{seconds[2]:.2f} ({first:.1f})",
        f"{1e3 * np.median(steps):.1f} ({1e3 * limit:.1f})",
        f"{apart:.3f}",
    ]


def coding(signals: int = 20_000, features: int = 128, atoms: int = 256) -> str:
    rng = np.random.default_rng(0)
    X, dictionary = rng.standard_normal((signals, features)), rng.standard_normal((atoms, features))
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
    compiled, by_jax = (
        timed(partial(bs.weighted_lasso, X, dictionary, 3.0, backend=backend), 2)[0]
        for backend in ("numba", "jax")
    )
    times = f"{compiled:.2f} s on one thread, and {by_jax:.2f} s by JAX"
    return f"`weighted_lasso` of {signals:,} signals takes {times}."


def run() -> str:
    warnings.simplefilter("ignore")
    device = jax.devices()[0]
    shapes = SHAPES[:2] if device.platform == "cpu" else SHAPES
    header = [
        "Dense X",
        "One thread, s",
        f"{cpu_count()} threads",
        f"{device.device_kind} (first fit)",
        "Its iteration, ms (limit)",
        "Inclusion differs by",
    ]
    return f"{table(header, [classification(*shape) for shape in shapes])}\n\n{coding()}"


if __name__ == "__main__":
    print(run())
