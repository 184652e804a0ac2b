"""Handing a fitted GAMP estimator to the diagnostics, which load JAX and ArviZ."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.diagnostics.arviz_data import ArviZData
from bayes_sparse.diagnostics.fitted import Naming, fitted_to_arviz, validate_fitted
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.estimators.glm.base import GAMPEstimator
from bayes_sparse.estimators.glm.building import sparse_block
from bayes_sparse.estimators.glm.terms import CURVE, GROUP, Terms, feature_names
from bayes_sparse.fitting.solve import solve
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.posterior.draws import as_sample
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.problem import Model, PriorBlock


def to_arviz(fitted: GAMPEstimator, row: int, draws: int, seed: int) -> ArviZData:
    is_joint = len(fitted.posteriors_) == 1
    posterior = _with_model(fitted, 0 if is_joint else row)
    sample = as_sample(posterior, draws, np.random.default_rng(seed)).thinned(draws, 1)
    return fitted_to_arviz(posterior, sample, _naming(fitted), row if is_joint else 0)


def validate(
    fitted: GAMPEstimator,
    k: int,
    data: tuple[Any, ...],
    limits: tuple[int, int],
    seed: int,
    draws: int | None,
) -> Report:
    """`data` are the arguments of the estimator's `_task`."""
    posterior, twin, notes = _with_model(fitted, k), clone(fitted), []
    if min(limits) < 1 or not len(fitted.layout_.columns):
        raise ValueError("validate needs at least one row, and one feature that varies.")
    validate_data(fitted, data[0], skip_check_array=True, reset=False)
    structure = twin._task(*data).structures[k]
    if fitted.factors_ and not twin.factors_:
        raise ValueError("The model was fitted with groups. Pass the same groups= to validate.")
    old, new = fitted.layout_, structure.data.layout
    is_same = np.array_equal(old.columns, new.columns) and all(
        np.allclose(was, now, rtol=1e-6, atol=1e-6 * old.scale)
        for was, now in ((old.centre, new.centre), (old.scale, new.scale))
    )
    if not is_same:
        notes.append(
            "These are not the rows and weights of the fit, so the verdict is about a new fit to "
            "them. To check the fitted posterior, pass what fit was given."
        )
        posterior, twin.layout_ = solve(structure, twin._options()), new
    assert posterior.model
    if (posterior.engine != "gibbs" and not structure.hyperparameters) or fitted.tuning != "auto":
        model = structure.model.using(posterior.model.prior, posterior.model.likelihood)
        notes += ["Both are at the tuned prior_ and likelihood_."] * (model != structure.model)
        structure = replace(structure, model=model)
    options = replace(twin._options(), engine="gibbs", backend="numba", tuning="auto", tol=None)
    options = replace(options, max_iter=None, seed=seed, draws=draws)
    is_small = structure.data.shape[0] <= limits[0] and len(new.columns) <= limits[1]
    report = validate_fitted(
        structure, posterior, _naming(fitted if is_same else twin), options, is_small, notes
    )
    return report if is_same else replace(report, cut="a new fit to these rows")


def _with_model(fitted: GAMPEstimator, k: int) -> Posterior:
    """A saved posterior, with the model that it belongs to."""
    if fitted.mode == "max-sum":
        raise UnsupportedModel("max-sum gives no posterior to check. Use mode='sum-product'.")
    posterior, several = fitted.posteriors_[k], isinstance(fitted.prior_, list)
    prior, likelihood = (
        each[k] if several else each for each in (fitted.prior_, fitted.likelihood_)
    )
    block = sparse_block(prior, fitted._tuned_terms(fitted.layout_), likelihood.n_scores)
    # The rest have Gaussian priors, whose precision is what the data did not supply.
    variance, A = (x[block.n_columns :] for x in (posterior.variance, posterior.A))
    precision = np.maximum(1 / np.maximum(variance, 1e-300) - A, 1e-12 * A)
    wide = [PriorBlock(Gaussian(precision**-0.5), len(precision))] if len(precision) else []
    return replace(posterior, model=Model((block, *wide), likelihood))


def _naming(fitted: GAMPEstimator) -> Naming:
    terms = Terms.of(fitted)
    names = feature_names(fitted)[terms.feature]
    if fitted.encoding_ or fitted.curves_ or fitted.factors_:
        names = names.astype(str).astype(object)
        for column, level in enumerate(fitted.encoding_.level if fitted.encoding_ else ()):
            names[column] += "" if level is None else f"={level}"
        for columns in terms.of_kinds(CURVE):
            names[columns] += [f" (curve {k})" for k in range(len(columns))]
    factors = dict(zip((x.name for x in fitted.factors_ or ()), terms.of_kinds(GROUP), strict=True))
    for factor in fitted.factors_ or ():
        names[factors[factor.name]] = list(map(str, factor.levels))
    centre = getattr(fitted, "target_offset_", 0.0)
    return Naming(
        fitted.layout_, np.array(names.tolist()), centre, getattr(fitted, "classes_", None), factors
    )
