"""A finished fit: what an estimator holds, a model file stores, and the shell predicts from."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.shapes import Arrays, Length, floats
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.features.schema import CURVE, GROUP, DesignColumns, Schema
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import PREDICTING_DRAWS
from bayes_sparse.results.baseline import Baseline
from bayes_sparse.results.training_range import TrainingRange
from bayes_sparse.structure.layout import Layout

if TYPE_CHECKING:  # These import numba.
    from bayes_sparse.models.priors.base import Prior
    from bayes_sparse.structure.model import Model


@dataclass(frozen=True, eq=False)
class Response:
    """What y was: classes, or else numbers."""

    classes: Annotated[Array, Arrays("biufUSOMm", ("classes",))] | None = None
    class_factors: Annotated[Array, floats("classes")] | None = None  # They multiply the odds.
    centre: float = 0.0  # What is added to every score.
    unit: float = 1.0  # The size of a typical score.
    has_offset: bool = False
    is_ordered: bool = False  # Whether the classes are, so that they share one score.
    is_matched: bool = False  # Whether the fit was conditional on each group's number of cases.

    @property
    def n_scores(self) -> int:
        """One for each of three or more unordered classes, and otherwise one."""
        if self.classes is None or len(self.classes) == 2 or self.is_ordered:
            return 1
        return len(self.classes)

    def score_of(self, label: object) -> int:
        """Which score describes this class."""
        if self.classes is None or self.n_scores == 1:
            return 0
        if label not in (classes := self.classes.tolist()):
            raise ValueError(f"Each class has its own weights. Pass label=, one of {classes}.")
        return classes.index(label)

    def is_consistent(self) -> bool:
        return self.class_factors is None if self.classes is None else len(self.classes) >= 2


class FeatureWeights(NamedTuple):
    """The posterior in the units of X. Each array is (scores, features)."""

    mean: Array
    deviation: Array
    inclusion: Array  # Of any of the feature's terms.
    curve_probability: Array | None


@dataclass(frozen=True, eq=False)
class Fitted:
    """There is one posterior, or one for each class against the rest. Each holds its model."""

    schema: Schema
    layout: Layout
    response: Response
    posteriors: Annotated[tuple[Posterior, ...], Length("posteriors")]
    priors: Annotated[tuple["Prior", ...], Length("posteriors")]  # By feature, as learned.
    group_scale: dict[str, float]
    discovery: Annotated[Array, floats("features")]  # That to select a feature is right.
    training_range: TrainingRange | None = None  # Sums and z-scores show none.
    baseline: Baseline | None = None  # Of a survival model.
    doubts: tuple[Doubt, ...] = ()
    hyperprior: str = ""  # As `hyperprior_text` writes it. Files before format 4 have none.
    n_rows: int = 0  # Or the people that summary statistics stand for. Older files have 0.
    kin: tuple[str, ...] = ()  # With a kinship, the training rows' names, if they had any.

    @property
    def models(self) -> list["Model"]:
        return [each.model for each in self.posteriors if each.model]

    @property
    def is_point(self) -> bool:
        """Whether it is a penalised optimum, which has no posterior spread."""
        return self.models[0].max_sum

    @property
    def converged(self) -> bool:
        return all(each.converged for each in self.posteriors)

    @property
    def background_share(self) -> float:
        """Of the outcome's variance for amounts, and otherwise of the score's."""
        return float(self._background_shares.mean())

    @property
    def background_share_interval(self) -> Array:
        """Its central 95% limits. An approximation gives none, and so NaN."""
        shares = self._background_shares
        is_known = len(shares) > len(self.posteriors) or not shares.any()
        return np.quantile(shares, [0.025, 0.975]) if is_known else np.full(2, np.nan)

    @property
    def _background_shares(self) -> Array:
        shares = [each.background.share for each in self.posteriors if each.background]
        return np.concatenate(shares) if shares else np.zeros(1)

    @cached_property
    def columns(self) -> DesignColumns:
        """Those that the layout keeps, in its order."""
        return self.schema.columns.at(self.layout.columns)

    def posterior_of(self, score: int) -> tuple[Posterior, int]:
        """The posterior that has this score, and the score's position in it."""
        is_joint = len(self.posteriors) == 1
        return (self.posteriors[0], score) if is_joint else (self.posteriors[score], 0)

    def by_column(self, values: list[Array], in_units: bool = True) -> Array:
        """From a value for each weight of each posterior: (scores, the schema's columns)."""
        rows = np.hstack([self.layout.by_column(each) for each in values]).T
        placed = np.zeros((len(rows), len(self.schema.columns)))
        placed[:, self.layout.columns] = rows / (self.layout.scale if in_units else 1)
        return placed

    def by_encoded_column(self, values: list[Array], in_units: bool = True) -> Array:
        return self.by_column(values, in_units)[:, : self.schema.n_encoded]

    @cached_property
    def weights(self) -> FeatureWeights:
        mean = self.by_encoded_column([each.mean for each in self.posteriors])
        deviation = self.by_encoded_column([each.deviation() for each in self.posteriors])
        inclusion = self.by_encoded_column([each.inclusion for each in self.posteriors], False)
        if self.schema.encoding:
            mean, deviation, inclusion = _by_feature(self.schema, mean, deviation, inclusion)
        return FeatureWeights(mean, deviation, *self._with_curves(inclusion))

    @property
    def inclusion(self) -> Array:
        """Each feature's probability, for the class that most surely uses it."""
        return self.weights.inclusion.max(axis=0)

    @cached_property
    def intercept(self) -> Array:
        """Each score where X is 0."""
        layout, n_scores = self.layout, self.models[0].likelihood.n_scores
        own = np.hstack([each.mean[-n_scores:] for each in self.posteriors]) * layout.intercept
        mean = self.by_encoded_column([each.mean for each in self.posteriors])
        is_line = layout.columns < self.schema.n_encoded
        at_centre = mean[:, layout.columns[is_line]] @ layout.centre[is_line]
        return self.response.centre + own - at_centre

    @property
    def cutpoints(self) -> Array | None:
        """Of ordered classes, in the place of the intercept: P(y ≤ k) = σ(cutpoint k − Xw)."""
        if not self.response.is_ordered:
            return None
        return self.models[0].likelihood.theta() - self.intercept[0]

    def _with_curves(self, of_lines: Array) -> tuple[Array, Array | None]:
        """The probability of a feature's line or curve, and that of its curve."""
        if not self.schema.curves:
            return of_lines, None
        columns, either, of_curves = self.columns, of_lines.copy(), np.zeros_like(of_lines)
        for k, posterior in enumerate(self.posteriors):
            inclusion = self.layout.by_column(posterior.inclusion)
            scores = inclusion.shape[1]
            rows = slice(k * scores, (k + 1) * scores)
            for first, *_ in columns.of_kinds(CURVE):
                j = columns.feature[first]
                own = columns.starts[columns.feature[columns.starts] == j]
                chance = 1 - np.prod(1 - inclusion[own, 0])
                if posterior.sample and inclusion[own].max() < 1:
                    chance = posterior.sample.weights[:, own * scores].toarray().any(axis=1).mean()
                of_curves[rows, j], either[rows, j] = inclusion[first], chance
        return either, of_curves

    def is_consistent(self) -> bool:
        schema, kept, limits = self.schema, self.layout.columns, self.training_range
        return (
            len(self.posteriors) in (1, self.response.n_scores)
            and all(map(self._is_own_posterior, self.posteriors))
            and len(self.discovery) == schema.n_features
            and list(self.group_scale) == [factor.name for factor in schema.factors]
            and bool(np.all(kept < len(schema.columns)))
            and np.sum(self.columns.kind == GROUP) == np.sum(schema.columns.kind == GROUP)
            and (not limits or len(limits.matters) == schema.n_encoded)
        )

    def _is_own_posterior(self, posterior: Posterior) -> bool:
        n_scores, sample = self.response.n_scores // len(self.posteriors), posterior.sample
        features = self.schema.columns.feature
        named = np.concatenate([np.zeros(0, int), *posterior.groups, *posterior.shared_sets])
        n_draws = min(sample.size, PREDICTING_DRAWS) if sample else PREDICTING_DRAWS
        return (
            posterior.model is not None
            and posterior.model.likelihood.n_scores == n_scores
            and len(posterior.mean) == (len(self.layout.columns) + self.layout.intercept) * n_scores
            and (not sample or len(sample.factor_scales) in (0, len(self.schema.factors)))
            and bool(np.all((named >= 0) & (named < np.sum(features >= 0))))
            and (not self.baseline or len(self.baseline.log_hazard) == n_draws)
        )


def _by_feature(
    schema: Schema, mean: Array, deviation: Array, inclusion: Array
) -> tuple[Array, Array, Array]:
    """A category of several levels gets the spread of their effects over the training rows.

    A number with a gap indicator keeps its own weight, and is included if either column is.
    """
    encoding = schema.encoding
    assert encoding
    feature = encoding.feature
    share = np.where(encoding.is_level, encoding.fill, ~encoding.is_indicator)

    def total(values: Array) -> Array:
        return np.array([np.bincount(feature, row * share, schema.n_features) for row in values])

    centre, surest = total(mean), np.zeros((len(mean), schema.n_features))
    np.maximum.at(surest.T, feature, inclusion.T)
    spread = np.sqrt(total((mean - centre[:, feature]) ** 2))
    has_levels = np.bincount(feature, encoding.is_level, schema.n_features) > 0
    return np.where(has_levels, spread, centre), np.sqrt(total(deviation**2)), surest
