"""The `Fitted` of a GAMP estimator from a file of formats 1 to 3, which stored its attributes.

Those that today's code derives, such as `coef_`, are passed over. None of the values is trusted.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.features.schema import Schema
from bayes_sparse.io.store.classes import checked
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.results.fitted import Fitted, Response
from bayes_sparse.structure.model import Model, Term


def fitted_of(old: dict[str, Any]) -> Fitted:
    """`old` has the fitted attributes, and the options `mode` and `always_include`."""
    schema, layout = _schema(old), old["layout_"]
    response = Response(
        old.get("classes_"),
        old.get("class_factors_"),
        centre=old.get("target_offset_", 0.0),
        unit=old.get("target_scale_", 1.0),
        has_offset=old.get("has_offset_", False),
    )
    count = len(old["posteriors_"])
    priors, likelihoods = _each(old["prior_"])[:count], _each(old["likelihood_"])[:count]
    calibrations, posteriors = old.get("calibrations_", [None] * count), []
    for posterior, prior, likelihood, calibration in zip(
        old["posteriors_"], priors, likelihoods, calibrations, strict=True
    ):
        blocks = _blocks(schema, layout, posterior, prior, likelihood)
        model = Model(blocks, likelihood, max_sum=old["mode"] == "max-sum")
        posteriors.append(replace(posterior, model=checked(model), calibration=calibration))
    column_of = np.zeros(schema.n_features, int)
    column_of[schema.columns.feature[: schema.n_encoded]] = np.arange(schema.n_encoded)
    posteriors[0] = replace(
        posteriors[0],
        groups=tuple(column_of[members] for members in old["feature_groups_"]),
        shared_sets=tuple(column_of[members] for members in old.get("shared_sets_", ())),
    )
    discovery = old.get("discovery_probability_")
    if discovery is None:
        discovery = np.atleast_2d(old["inclusion_probability_"]).max(axis=0)
    fitted = Fitted(
        schema,
        layout,
        checked(response),
        posteriors=tuple(map(checked, posteriors)),
        priors=tuple(priors),
        group_scale=old.get("group_scale_", {}),
        discovery=discovery,
        training_range=old.get("training_range_"),
        baseline=old.get("baseline_"),
        doubts=tuple(checked(Doubt.verbatim(text)) for text in old["doubts_"]),
    )
    return checked(fitted)


def _schema(old: dict[str, Any]) -> Schema:
    schema = Schema(
        old["n_features_in_"],
        old.get("feature_names_in_"),
        old.get("encoding_"),
        forced=np.zeros(0, int),
        curves=tuple(old.get("curves_") or ()),
        factors=tuple(old.get("factors_") or ()),
    )
    forced = checked(schema).positions("always_include", old["always_include"])
    return replace(schema, forced=forced)


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _blocks(
    schema: Schema, layout: Any, posterior: Posterior, prior: Prior, likelihood: Likelihood
) -> tuple[Term, ...]:
    """Only the sparse prior was stored. The other weights' priors follow from their posterior."""
    columns, n_scores = schema.selectable(layout.columns), likelihood.n_scores
    if (len(layout.columns) + layout.intercept) * n_scores != len(posterior.mean):
        raise ValueError("its posterior does not fit its columns.")
    starts, size = n_scores * columns.starts, n_scores * len(columns)
    own = prior.for_columns(np.repeat(columns.feature, n_scores))
    sparse = Term(own, size, starts if len(starts) < size else None)
    # They are Gaussian, with the precision that the data did not supply.
    variance, A = posterior.variance[size:], np.nan_to_num(posterior.A[size:])
    precision = np.maximum(1 / np.maximum(variance, 1e-300) - A, np.maximum(1e-12 * A, 1e-300))
    return (sparse, Term(Gaussian(precision**-0.5), len(A))) if len(A) else (sparse,)
