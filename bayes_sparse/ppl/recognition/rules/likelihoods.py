"""Likelihoods with a closed form, found by what their formula computes and not by its spelling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpyro import distributions as dist

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.models.likelihoods.logistic import Logistic
from bayes_sparse.models.likelihoods.poisson import Poisson
from bayes_sparse.models.likelihoods.probit import Probit
from bayes_sparse.ppl.recognition.reading import Reading, Source
from bayes_sparse.ppl.recognition.refusal import refusal
from bayes_sparse.structure.hierarchy import Data, Noise, Rows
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
_SHAPE_ROWS = 40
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
    (precision,) = substitute([-bend], {x: float(values[0]) for x, values in rows.data.items()})
    found = []
    for position in _positions(reading):
        precisions = -_at(bend, rows, 0.0, position)
        centre = _at(slope, rows, 0.0, position) / precisions
        unit = np.sqrt(precisions[0] / precisions)
        peak = _at(rows.log_density, rows, centre, position)
        away = _at(rows.log_density, rows, centre + _SCORES / np.sqrt(precisions), position)
        if not np.allclose(peak - away, _SCORES**2 / 2, rtol=1e-4, atol=1e-4):
            return None
        found.append(np.array([centre, unit, peak - 0.5 * np.log(precisions / (2 * math.pi))]))
    if not np.allclose(found[0], found[1], rtol=1e-9, atol=1e-9):
        return None
    return Noise(centre, unit, precision**-0.5, float(found[0][2].sum()))


@np.errstate(all="ignore")
def closed_form(reading: Reading, rows: Rows, source: Source) -> ClosedForm | None:
    if len(rows.predictors) != 1:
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
def require_one_peak(reading: Reading, rows: Rows, source: Source) -> None:
    """Rows that fit equally well at two distant scores give a posterior with far-apart modes."""
    some = slice(None, None, -(-rows.size // _SHAPE_ROWS))
    fixed = {**next(_positions(reading)), **{x: values[some] for x, values in rows.data.items()}}
    for predictor in rows.predictors[:4]:
        scores = dict.fromkeys(rows.predictors, 0.1) | {predictor: _SHAPE_SCORES}
        (values,) = evaluate([rows.log_density], {**fixed, **scores})
        values = np.where(np.isfinite(values), values, -np.inf) + 0 * _SHAPE_SCORES
        before, after = np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1]
        lower_peak = np.minimum(before, after)
        if np.any((lower_peak - values > 0.1) & (lower_peak > values.max(axis=0) - 3)):
            raise refusal(
                source.site,
                "has a log density with more than one peak in its linear predictor, so the "
                "posterior may have modes that only independent chains of MCMC would find",
                "Use a link that only rises or only falls.",
            )
