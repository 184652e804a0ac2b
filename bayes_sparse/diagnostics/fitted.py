"""ArviZ output and validation for a fitted estimator, which has a posterior but no function."""

from collections.abc import Sequence

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.diagnostics import arviz_data
from bayes_sparse.diagnostics.export import find_labels
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.diagnostics.validation import FAST_DRAWS, judge
from bayes_sparse.models.glm import sparse_glm
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.draws import draw_weights
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.ppl import mcmc
from bayes_sparse.ppl.answer import approximate, describe
from bayes_sparse.ppl.binding import bind
from bayes_sparse.structure.design import Layout


def posterior_to_arviz(
    posterior: Posterior,
    layout: Layout,
    feature_names: Array,
    offset: float,
    draws: int,
    seed: int,
) -> arviz_data.ArviZData:
    """Draws in the user's units and column order. Columns that the layout left out are 0."""
    drawn = draw_weights(posterior, draws, np.random.default_rng(seed))
    size, shape = len(layout.columns), (draws, len(feature_names))
    sites = {"w": np.zeros(shape)}
    sites["w"][:, layout.columns] = drawn.weights[:, :size] / layout.scale
    attrs = {
        "inference_method": posterior.engine,
        "converged": int(posterior.converged),
        "draws_are": describe(posterior.engine, draws),
        "weights_site": "w",
        "change_per_iteration": posterior.history.get("change", np.zeros(0)),
    }
    if posterior.model and posterior.model.prior.has_spike:
        sites["included"], attrs["indicator_site"] = np.zeros(shape, int), "included"
        sites["included"][:, layout.columns] = drawn.included[:, :size]
    if layout.intercept:
        centring = sites["w"][:, layout.columns] @ layout.centre
        sites["intercept"] = offset + drawn.weights[:, -1] - centring
    return arviz_data.build(
        {"posterior": {name: values[None] for name, values in sites.items()}},
        {"w": ["feature"], "included": ["feature"]},
        {"feature": np.array(feature_names.tolist())},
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
