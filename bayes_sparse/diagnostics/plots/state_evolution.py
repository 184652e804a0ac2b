"""State evolution beside Monte Carlo, as in Figure 2 of Ziniel, Schniter and Sederberg."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayes_sparse.fitting.approximation import probit_trial
from bayes_sparse.inference.gamp.state_evolution import state_evolution as predict
from bayes_sparse.models import BernoulliGaussian, Probit


def state_evolution(
    deltas: Sequence[float] = (0.2, 0.4, 0.6, 0.8, 1.0),
    densities: Sequence[float] = (0.05, 0.1, 0.2, 0.35, 0.5),
    *,
    second_moment: float = 16.0,
    n_features: int = 1000,
    trials: int = 6,
    seed: int = 0,
    ax: Any = None,
) -> Any:
    """Contours of test error and weight error over M/N (`deltas`) and K/M (`densities`).

    The model is spike-and-slab probit with K active weights and E w² = `second_moment`. Solid
    lines are predicted. Dashed ones average `trials` fits; 0 leaves them out. `ax` is two axes.
    """
    import matplotlib.pyplot as plt

    if min(len(deltas), len(densities)) < 2 or max(deltas) * max(densities) > 1:
        raise ValueError(
            "deltas and densities need two values each, and no product of them may exceed 1, "
            "since K/N is a share of the features."
        )
    rng = np.random.default_rng(seed)
    predicted, measured = np.zeros((2, len(densities), len(deltas), 2))
    for i, j in np.ndindex(predicted.shape[:2]):
        sparsity = densities[i] * deltas[j]
        prior = BernoulliGaussian(sparsity, np.sqrt(second_moment / sparsity))
        result = predict(prior, Probit(), deltas[j], tol=1e-4)
        predicted[i, j] = result.mse, result.test_error
        for _ in range(trials):
            measured[i, j] += probit_trial(prior, deltas[j], n_features, rng) / trials
    if ax is None:
        _, ax = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    panels = [("Test error", 1, 1.0), ("Weight MSE / E w²", 0, second_moment)]
    for axes, (title, k, unit) in zip(ax, panels, strict=True):
        lines = axes.contour(deltas, densities, predicted[..., k] / unit, colors="C0")
        axes.clabel(lines)
        axes.plot([], [], "C0", label="state evolution")
        if trials:
            style = {"levels": lines.levels, "colors": "C1", "linestyles": "dashed"}
            axes.contour(deltas, densities, measured[..., k] / unit, **style)
            axes.plot([], [], "C1--", label=f"GAMP, N = {n_features}")
        axes.set(title=title, xlabel="M/N: rows per feature", ylabel="K/M: active features per row")
    ax[0].legend(loc="upper right")
    return ax
