"""ArviZ output and validation for a fitted estimator, which has a posterior but no function."""

from collections.abc import Sequence

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.diagnostics import arviz_data
from bayes_sparse.diagnostics.export import find_labels
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.diagnostics.validation import FAST_DRAWS, judge
from bayes_sparse.inference import mcmc
from bayes_sparse.inference.answer import approximate, describe
from bayes_sparse.inference.draws import draw_weights
from bayes_sparse.inference.posterior import Posterior
from bayes_sparse.inference.problem import PriorBlock
from bayes_sparse.models.binding import bind
from bayes_sparse.models.glm import sparse_glm
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.gaussian import Gaussian


def posterior_to_arviz(
    posterior: Posterior,
    prior: Prior,
    *,
    has_intercept: bool,
    feature_names: Sequence[str] | Array | None = None,
    column_scale: Array | float = 1.0,
    column_mean: Array | float = 0.0,
    draws: int = 1000,
    seed: int = 0,
) -> arviz_data.ArviZData:
    """Draws in the user's units, given that the engine saw (X − column_mean) / column_scale.

    The intercept is the posterior's last entry, and has a Gaussian prior.
    """
    size = len(posterior.mean) - has_intercept
    blocks = [PriorBlock(prior, size)]
    if has_intercept:
        precision = max(1 / posterior.variance[-1] - posterior.A[-1], 1e-12 * posterior.A[-1])
        blocks.append(PriorBlock(Gaussian(precision**-0.5), 1))
    drawn = draw_weights(posterior, blocks, draws, np.random.default_rng(seed))
    weights = drawn.weights
    sites = {"w": weights[:, :size] / column_scale}
    attrs = {
        "inference_method": posterior.engine,
        "converged": int(posterior.converged),
        "draws_are": describe(posterior.engine, draws),
        "weights_site": "w",
        "change_per_iteration": posterior.history.get("change", np.zeros(0)),
    }
    if hasattr(prior, "sparsity"):
        sites["included"], attrs["indicator_site"] = (
            drawn.included[:, :size].astype(int),
            "included",
        )
    if has_intercept:
        sites["intercept"] = weights[:, -1] - (sites["w"] * column_mean).sum(axis=1)
    return arviz_data.build(
        {"posterior": {name: values[None] for name, values in sites.items()}},
        {"w": ["feature"], "included": ["feature"]},
        {} if feature_names is None else {"feature": np.array(feature_names, dtype=str)},
        attrs,
    )


def validate_fitted(
    X: Matrix,
    y: Array,
    prior: Prior,
    likelihood: Likelihood,
    *,
    intercept_scale: float | None,
    engine: str,
    feature_names: Sequence[str] | Array | None = None,
    seed: int = 0,
    draws: int | None = None,
) -> Report:
    """Check `engine` against MCMC at the fitted hyperparameters. Labels are 0 and 1."""
    settings = {"prior": prior, "likelihood": likelihood, "intercept_scale": intercept_scale}
    coords = None if feature_names is None else {"feature": np.array(feature_names, dtype=str)}
    with double_precision():
        model = bind(sparse_glm, (X, y), settings)
        fast = approximate(model, engine, FAST_DRAWS, seed)
        labels = find_labels(model, None, coords)
        return judge(model, fast, mcmc.sample(model, draws=draws, seed=seed), labels)
