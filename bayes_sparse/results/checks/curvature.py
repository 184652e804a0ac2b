"""A score test for curvature in the features that a fit treats as lines."""

import numpy as np
from scipy.special import chdtrc

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.features.curves import dense_columns
from bayes_sparse.features.schema import NUMBER, Schema
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.regression import Regression

FALSE_ALARMS = 0.01  # Of linear fits, over all the features together.
LEAST_SHARE = 0.005  # Of the residuals' variance. With many rows, any trifle is significant.
# These keep the test far cheaper than the fit. So many rows can show that least share.
MOST_ROWS, MOST_FEATURES, MOST_ENTRIES = 10_000, 50, 4_000_000
ENTRIES_AT_ONCE = 2 * MOST_ROWS  # The test makes some twenty copies of them, which fit in a cache.
KNOTS = np.array([0.1, 0.35, 0.65, 0.9])  # The quantiles at which the tested line may change slope.


def curvature_doubts(
    schema: Schema, regressions: list[Regression], solved: list[Posterior]
) -> list[Doubt]:
    curved = [_curved_features(schema, *each) for each in zip(regressions, solved, strict=True)]
    names = list(dict.fromkeys(schema.labels[np.concatenate(curved)].tolist()))
    if not names:
        return []
    finding = (
        "The effect of {features} is curved, and the fit treats it as a straight line, so its "
        "weight and inclusion probability may mislead."
    )
    facts = {"features": ", ".join(map(repr, names)), "smooth": names}
    return [Doubt("curved", finding, "{phrase:Add to the estimator} {smooth:option}.", facts)]


def _curved_features(schema: Schema, regression: Regression, posterior: Posterior) -> Array:
    """The positions of the features whose effect is not a line, the plainest first."""
    data, model, layout = regression.data, posterior.model, regression.data.layout
    is_line = schema.columns.kind == NUMBER
    is_line[[curve.column for curve in schema.curves]] = False
    leading = np.argsort(-layout.by_column(posterior.inclusion)[:, 0], kind="stable")
    columns = layout.columns[leading][is_line[layout.columns[leading]]][:MOST_FEATURES]
    if not (model and model.likelihood.smooth and posterior.converged and len(columns)):
        return np.zeros(0, int)
    most = np.clip(MOST_ENTRIES * data.X.shape[0] // data.X.size, 1, MOST_ROWS)
    some = slice(None, None, -(-len(data.rows) // most))
    X, weights = data.X[data.rows[some]], np.zeros((len(is_line), model.likelihood.n_scores))
    weights[layout.columns] = layout.by_column(posterior.mean) / layout.scale[:, None]
    intercept = posterior.mean[-weights.shape[1] :] * layout.intercept
    z = (X @ weights + intercept - layout.centre @ weights[layout.columns]).T
    z, weight = z + regression.offset[some], data.weight[some]
    with np.errstate(all="ignore"):
        moments = model.likelihood.moments(regression.y[some], z if len(z) > 1 else z[0], 0 * z[0])
    slopes, information = np.atleast_2d(moments[1]), np.maximum(np.atleast_2d(moments[2]), 0)
    if not np.isfinite([slopes, information]).all():
        return np.zeros(0, int)
    x = dense_columns(X, columns).T
    tests = [
        [_score_test(basis, *each, weight) for each in zip(slopes, information, strict=True)]
        for basis in map(_linear_splines, np.array_split(x, -(-x.size // ENTRIES_AT_ONCE)))
    ]
    statistic, freedom = np.concatenate(tests, axis=2).transpose(1, 0, 2)
    is_curved = chdtrc(np.maximum(freedom, 1), statistic) < FALSE_ALARMS / statistic.size
    is_curved = (is_curved & (statistic > LEAST_SHARE * weight.sum())).any(axis=0)
    order = np.argsort(-statistic.max(axis=0), kind="stable")
    return schema.columns.feature[columns[order][is_curved[order]]]


def _linear_splines(x: Array) -> Array:
    """(features, 2 + knots, rows): a constant, the line, and a hinge at each of KNOTS."""
    x = x - x.mean(axis=1, keepdims=True)
    x /= np.maximum(x.std(axis=1, keepdims=True), 1e-300)
    knots = np.sort(x, axis=1)[:, (KNOTS * x.shape[1]).astype(int)]
    line = np.stack([np.ones_like(x), x], axis=1)
    return np.concatenate([line, np.maximum(x[:, None] - knots[..., None], 0)], axis=1)


def _score_test(basis: Array, slope: Array, information: Array, weight: Array) -> list[Array]:
    """For each feature, the χ² of its hinges given its line, and the degrees of freedom.

    The model's own variance fails where noise is uneven, and the sandwich's where events are
    rare. So the statistic is the smaller of the two.
    """

    def products(left: Array, by_row: Array, right: Array) -> Array:
        return (left * (weight * by_row)) @ right.transpose(0, 2, 1)

    line, hinges = basis[:, :2], basis[:, 2:]
    inverse = np.linalg.pinv(products(line, information, line), hermitian=True)
    hinges = hinges - products(hinges, information, line) @ inverse @ line
    score, statistics = hinges @ (weight * slope), []
    for by_row in (slope**2, information):
        values, vectors = np.linalg.eigh(products(hinges, by_row, hinges))
        is_real = values > 1e-9 * (weight @ by_row)  # Tied values make some hinges redundant.
        along = np.einsum("fk,fkj->fj", score, vectors)
        statistics.append(np.sum(along**2 / np.where(is_real, values, np.inf), axis=1))
    return [np.minimum(*statistics), is_real.sum(axis=1)]
