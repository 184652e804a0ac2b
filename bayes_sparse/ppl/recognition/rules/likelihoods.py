"""Likelihoods with a closed form, found by what their formula computes and not by its spelling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpyro import distributions as dist

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.models.likelihoods.logistic import Logistic
from bayes_sparse.models.likelihoods.poisson import Poisson
from bayes_sparse.models.likelihoods.probit import Probit
from bayes_sparse.ppl.recognition.reading import Reading, Source
from bayes_sparse.ppl.recognition.refusal import refusal
from bayes_sparse.structure.formulas import Data, Noise, Product, Rows
from bayes_sparse.symbolic.expression import (
    Expression,
    Scalar,
    evaluate,
    gradient,
    substitute,
    variables,
)

# A clip anywhere within a thousand of 0 would show at one of these.
_SCORES = np.array([-1000, -100, -25, -6, -2.5, -0.6, 0.1, 1.1, 2.9, 7, 30, 120, 1000])[:, None]
_SHAPE_SCORES = np.sinh(np.linspace(-4, 4, 24))[:, None]
_SHAPE_ROWS, _SHAPE_PREDICTORS = 40, 4  # A density's shape is looked at in so many.
_VALLEY = 0.1  # A dip of the log density that is less than this is crossed with ease.
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ClosedForm:
    """The rows follow `likelihood`, given `y`, at `slope` times their predictor."""

    likelihood: Likelihood
    y: Array
    slope: float = 1.0

    def rewritten(self, rows: Rows) -> Rows:
        data = {Expression(): values for values in self.likelihood.row_data(self.y)}
        density = self.likelihood.log_density(list(data), [self.slope * rows.predictors[0]])
        return replace(rows, log_density=density, data=data)


def _positions(reading: Reading, count: int = 2) -> Iterator[Data]:
    position = reading.hierarchy.position
    for values in np.random.default_rng(0).normal(0, 0.5, (count, len(position))):
        yield dict(zip(position, values, strict=True))


def _at(formula: Scalar, rows: Rows, z: Array | float, position: Data) -> Array:
    (value,) = evaluate([formula], {**position, **rows.data, rows.predictors[0]: z})
    return value + np.zeros(rows.size)


@np.errstate(all="ignore")
def gaussian_noise(reading: Reading, rows: Rows) -> Noise | None:
    """If the density is a quadratic in the one predictor, whose rows' widths share one scale."""
    if len(rows.predictors) != 1:
        return None
    (slope,) = gradient(rows.log_density, rows.predictors)
    (bend,) = gradient(slope, rows.predictors)
    if rows.predictors[0] in variables([bend]):
        return None
    first = {x: float(values[0]) for x, values in rows.data.items()}
    (precision,) = substitute([-bend], first)
    fits, normalised = [], []
    for position in _positions(reading):
        precisions = -_at(bend, rows, 0.0, position)
        centre = _at(slope, rows, 0.0, position) / precisions
        unit = np.sqrt(precisions[0] / precisions)
        peak = _at(rows.log_density, rows, centre, position)
        away = _at(rows.log_density, rows, centre + _SCORES[::4] / np.sqrt(precisions), position)
        if not np.allclose(peak - away, _SCORES[::4] ** 2 / 2, rtol=1e-4, atol=1e-4):
            return None
        fits.append(np.array([centre, unit, peak - peak[0]]))
        normalised.append(np.mean(peak - 0.5 * np.log(precisions / (2 * math.pi))))
    if not np.allclose(fits[0], fits[1], rtol=1e-9, atol=1e-9):
        return None
    noise = Noise(centre, unit, precision**-0.5, float(rows.size * normalised[0]))
    if np.isclose(normalised[0], normalised[1], rtol=1e-9, atol=1e-9):
        return noise
    (height,) = substitute([rows.log_density], first | {rows.predictors[0]: float(centre[0])})
    return replace(noise, log_height=height)


@np.errstate(all="ignore")
def product(reading: Reading, rows: Rows) -> Product | None:
    """If the density is the product of two predictors, as the terms of xᵀQx are."""
    if len(rows.predictors) != 2:
        return None
    (slope,) = gradient(rows.log_density, rows.predictors[:1])
    (cross,) = gradient(slope, rows.predictors[1:])
    if not set(rows.predictors).isdisjoint(variables([cross])):
        return None
    fits = []
    for position in _positions(reading):
        other = {**position, rows.predictors[1]: _SCORES[::-1] + 0.3}
        fits.append(multiple := _at(cross, rows, 0.0, position))
        expected = multiple * _SCORES * (_SCORES[::-1] + 0.3)
        if not np.allclose(_at(rows.log_density, rows, _SCORES, other), expected, 1e-9, 0):
            return None
    lead = int(np.abs(multiple).argmax())
    if not np.allclose(fits[0] / fits[0][lead], multiple / multiple[lead], rtol=1e-9, atol=0):
        return None
    (factor,) = substitute([cross], {x: float(values[lead]) for x, values in rows.data.items()})
    return Product(multiple / multiple[lead], factor)


@np.errstate(all="ignore")
def has_exchangeable_components(reading: Reading, rows: Rows) -> bool:
    """Whether two predictors with like priors can change places, across a valley of the density."""
    hierarchy, count = reading.hierarchy, min(len(rows.predictors), _SHAPE_PREDICTORS)
    if count < 2:
        return False
    start = np.zeros(len(hierarchy.position))
    beta = hierarchy.coefficients(start, np.zeros(hierarchy.n_locals), np.ones(hierarchy.n_weights))
    priors = list(rows.scores(hierarchy.design @ beta).values())
    fixed: dict = {**hierarchy.at(start), **rows.data, **dict.fromkeys(rows.predictors, 0.1)}
    for i, j in combinations(range(count), 2):
        if np.allclose(priors[i], priors[j]):
            one, other = rows.predictors[i], rows.predictors[j]
            a, b, between = (
                evaluate([rows.log_density], {**fixed, one: x, other: y})[0]
                for x, y in ((_SCORES, 0.3), (0.3, _SCORES), ((_SCORES + 0.3) / 2,) * 2)
            )
            is_valley = between < np.minimum(a, b) - _VALLEY
            if np.any(is_valley & (np.abs(a - b) < np.abs(a - between) / 10)):
                return True
    return False


@np.errstate(all="ignore")
def closed_form(reading: Reading, rows: Rows, source: Source) -> ClosedForm | None:
    if len(rows.predictors) != 1 or source.site not in reading.sites.observed:
        return None
    has_logits = type(reading.sites.model.observed[source.site].family) is dist.BernoulliLogits
    for form in _candidates(reading, rows, source):
        known = form.rewritten(rows)
        if all(
            _agree(
                _at(rows.log_density, rows, _SCORES, position),
                _at(known.log_density, known, _SCORES, position),
                form,
                has_logits,
            )
            for position in _positions(reading, 1 + bool(reading.hierarchy.position))
        ):
            return form
    return None


def _candidates(reading: Reading, rows: Rows, source: Source) -> Iterator[ClosedForm]:
    site, sites = reading.sites.model.observed[source.site], reading.sites
    if source.entries is None:
        return
    if site.declaration:
        likelihood, y = site.declaration.likelihood, site.value[source.entries].astype(float)
        names = sites.parameters(source.site)
        stated = {key: reading.lifter.scalar(names[key].flat[0]) for key in likelihood.domains}
        yield ClosedForm(
            replace(likelihood, **stated),
            2 * y - 1 if isinstance(likelihood, BinaryLikelihood) else y,
        )
    if type(site.family) is dist.Poisson and site.value.size == rows.size:
        yield ClosedForm(Poisson(), site.value.ravel()[source.entries].astype(float))
    if site.family.support is dist.constraints.boolean:
        (slope,) = gradient(rows.log_density, rows.predictors)
        at_zero = _at(slope, rows, 0.0, next(_positions(reading)))
        for likelihood, unit_slope in (Logistic(), 0.5), (Probit(), math.sqrt(2 / math.pi)):
            if 0 < (ratio := abs(float(at_zero[0])) / unit_slope) < math.inf:
                yield ClosedForm(
                    likelihood, np.sign(at_zero), 1.0 if abs(ratio - 1) < 1e-9 else ratio
                )


def _agree(theirs: Array, ours: Array, form: ClosedForm, has_logits: bool) -> bool:
    """A probability has few digits left near 1, and NumPyro clamps it at both ends."""
    is_close = np.abs(theirs - ours) <= _TOLERANCE * (1 + np.abs(ours))
    is_rounded = ~(np.abs(np.exp(theirs) - np.exp(ours)) > 1e-13) & (
        np.abs(form.slope * _SCORES) > 3
    )
    if has_logits and isinstance(form.likelihood, Logistic):
        is_rounded &= ~np.isfinite(theirs)
    return bool(np.all(is_close | is_rounded))


@np.errstate(all="ignore")
def is_concave(reading: Reading, rows: Rows) -> bool:
    """Whether the log density bends only downwards in the one predictor, where it is not tiny."""
    some = slice(None, None, -(-rows.size // _SHAPE_ROWS))
    fixed = {**next(_positions(reading)), **{x: values[some] for x, values in rows.data.items()}}
    (values,) = evaluate([rows.log_density], {**fixed, rows.predictors[0]: _SHAPE_SCORES})
    values = values + 0 * _SHAPE_SCORES
    share = np.diff(_SHAPE_SCORES, axis=0)[:-1] / (_SHAPE_SCORES[2:] - _SHAPE_SCORES[:-2])
    chord = (1 - share) * values[:-2] + share * values[2:]
    return not np.any(
        (chord - values[1:-1] > _VALLEY / 10) & (values[1:-1] > np.nanmax(values, axis=0) - 3)
    )


@np.errstate(all="ignore")
def require_one_peak(reading: Reading, rows: Rows, source: Source) -> None:
    """Rows that fit equally well at two distant scores give a posterior with far-apart modes."""
    some = slice(None, None, -(-rows.size // _SHAPE_ROWS))
    fixed = {**next(_positions(reading)), **{x: values[some] for x, values in rows.data.items()}}
    for predictor in rows.predictors[:_SHAPE_PREDICTORS]:
        scores = dict.fromkeys(rows.predictors, 0.1) | {predictor: _SHAPE_SCORES}
        (values,) = evaluate([rows.log_density], {**fixed, **scores})
        values = np.where(np.isfinite(values), values, -np.inf) + 0 * _SHAPE_SCORES
        before, after = np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1]
        lower_peak = np.minimum(before, after)
        if np.any((lower_peak - values > _VALLEY) & (lower_peak > values.max(axis=0) - 3)):
            raise refusal(
                source.site,
                "has a log density with more than one peak in its linear predictor, so the "
                "posterior may have modes that only independent chains of MCMC would find",
                "Use a link that only rises or only falls.",
            )
