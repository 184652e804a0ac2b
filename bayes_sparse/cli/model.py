"""An estimator together with the layout of its training file: what the command line works on."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse.features.encoding import WRITTEN_AS
from bayes_sparse.features.ids import positions_among
from bayes_sparse.io.dataset import Dataset, Layout, outer_groups, some
from bayes_sparse.io.labels import label_text
from bayes_sparse.results import prediction, survival
from bayes_sparse.results.fitted import Fitted

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


@dataclass(frozen=True)
class Predictions:
    """Predicted labels or values, with whatever measure of doubt the estimator gives."""

    values: Array
    classes: Array | None = None
    probabilities: Array | None = None
    spread: Array | None = None
    limits: Array | None = None
    are_counts: bool = False
    times: Sequence[float] = ()
    survival: Array | None = None  # (rows, times, 1 or 3): the probability, then any limits.

    def columns(self) -> dict[str, Sequence[object]]:
        """Named columns for printing."""
        if self.classes is None:
            spread = {} if self.spread is None else {"std": self.spread.tolist()}
            limits = () if self.limits is None else self.limits.T.tolist()
            return {
                "prediction": self.values.tolist(),
                **spread,
                **dict(zip(("lower", "upper"), limits, strict=False)),
                **self._survival_columns(),
            }
        columns: dict[str, Sequence[object]] = {"prediction": list(map(label_text, self.values))}
        if self.probabilities is not None:
            names = (f"probability_{label_text(label)}" for label in self.classes)
            columns.update(zip(names, self.probabilities.T.tolist(), strict=True))
        return columns

    def _survival_columns(self) -> dict[str, Sequence[object]]:
        by_time = () if self.survival is None else self.survival.transpose(1, 2, 0).tolist()
        return {
            f"{name}_{label_text(time)}": values
            for time, parts in zip(self.times, by_time, strict=True)
            for name, values in zip(("survival", "lower", "upper"), parts, strict=False)
        }


@dataclass(frozen=True)
class FileModel:
    estimator: BaseEstimator
    layout: Layout
    kin: Array | None = None  # Which columns of a kinship it was fitted to, if only some were.

    @property
    def final(self) -> BaseEstimator:
        return steps_of(self.estimator)[-1]

    @property
    def fitted(self) -> Fitted | None:
        """What the final estimator learned, if it is one of GAMP's and has been fitted."""
        return getattr(self.final, "fitted_", None)

    @property
    def description(self) -> str:
        return " > ".join(type(step).__name__ for step in steps_of(self.estimator))

    @property
    def is_survival(self) -> bool:
        return bool(self.fitted and self.fitted.baseline) or hasattr(self.final, "predict_survival")

    @property
    def takes_gaps(self) -> bool:
        steps = steps_of(self.estimator)
        encodes = len(steps) == 1 and self.fitted and self.fitted.schema.encoding
        imputes = any(type(step).__name__.endswith("Imputer") for step in steps)
        return bool(encodes) or imputes or self.layout.text_features is None

    def gamp(self, purpose: str = "This") -> Fitted:
        """The fit of a GAMP estimator, with its features under the names that the shell prints."""
        name = type(self.final).__name__
        if not (fitted := self.fitted):
            raise ValueError(f"{purpose} needs a GAMP model, not {name}. Fit with --method gamp.")
        names = np.array(self.feature_names(), object)
        return replace(fitted, schema=replace(fitted.schema, names=names))

    def configure(self, **settings: object) -> None:
        """Set options such as n_jobs on every step that has them."""
        for step in steps_of(self.estimator):
            if not hasattr(step, "get_params"):
                continue
            known = settings.keys() & step.get_params(deep=False).keys()
            if type(step).__module__.startswith("bayes_sparse"):
                step.set_params(**{name: settings[name] for name in known})

    def fitted_to(self, data: Dataset) -> FileModel:
        """A fitted copy."""
        from sklearn.base import clone, is_classifier

        estimator = clone(self.estimator)
        *steps, final = steps_of(estimator)
        labels = np.asarray(data.y)
        if str(getattr(final, "likelihood", "")).casefold() == "ordinal":
            labels = _ordered(labels, self.layout.class_order)
        elif labels.dtype.kind == "f" and is_classifier(final):
            labels = labels.astype(str)  # scikit-learn takes 0.5 for a measurement, not a class.
        X = _first_input(data, (*steps, final)[0], named=True)
        for step in steps:
            X = step.fit_transform(X, labels, **_groups_for(step, data))
        final.fit(X, labels, **by_row(final, data))
        return FileModel(
            estimator, data._layout, None if data._kinship is None else data._kinship.index
        )

    def features(self, data: Dataset) -> Matrix:
        """What the final estimator sees."""
        *steps, final = steps_of(self.estimator)
        first = (*steps, final)[0]
        X = _first_input(data, first, named=hasattr(first, "feature_names_in_"))
        for step in steps:
            X = step.transform(X, **_groups_for(step, data))
        return X

    def feature_names(self) -> list[str]:
        """Names for what the final estimator sees."""
        result = input_names(self.layout)
        for step in steps_of(self.estimator)[:-1]:
            if hasattr(step, "get_feature_names_out"):
                is_named = hasattr(step, "feature_names_in_") or not result
                result = list(step.get_feature_names_out(None if is_named else result))
            elif type(step).__name__ != "FunctionTransformer":
                result = []
        count = self.final.n_features_in_
        return result if len(result) == count else [str(j + 1) for j in range(count)]

    def predict(
        self, data: Dataset, interval: float | None = None, times: Sequence[float] = ()
    ) -> Predictions:
        final, fitted = self.final, self.fitted
        if not (fitted or hasattr(final, "predict")):
            raise ValueError(f"The model ends in {type(final).__name__}, which does not predict.")
        if interval is not None and not (fitted and fitted.response.classes is None):
            raise ValueError("--interval is for a GAMP regression.")
        if times and not self.is_survival:
            raise ValueError("--times is for a survival model, which is fitted with --time.")
        X, groups = self.features(data), _named_groups(data, self.layout)
        if not fitted:
            if hasattr(final, "classes_") and hasattr(final, "predict_proba"):
                return _classified(final.classes_, final.predict_proba(X))
            return Predictions(final.predict(X), getattr(final, "classes_", None))
        X = _encoded(fitted, X)
        if fitted.baseline:
            return _survival(fitted, X, times, interval, data.strata, groups)
        kinship = data._kinship
        if kinship is not None:
            kinship = (kinship if self.kin is None else kinship[self.kin]).to_numpy()
        if fitted.response.classes is None:
            return _outcomes(fitted, X, data.offset, interval, groups, kinship)
        return _classified(
            fitted.response.classes, prediction.probabilities(fitted, X, groups, kinship)
        )


def input_names(layout: Layout) -> list[str]:
    """Of the file's features. Unnamed ones get their place in it."""
    names = layout.feature_names
    if names is None and layout.columns and layout.feature_columns:
        names = tuple(layout.columns[j] for j in layout.feature_columns)
    first = 1 if layout.index_base is None else layout.index_base
    return list(names or map(str, range(first, first + (layout.n_features or 0))))


def _encoded(fitted: Fitted, X: Matrix) -> Matrix:
    """What the estimator's own checks would give. The reader has made the rest of them."""
    if X.shape[1] != (expected := fitted.schema.n_features):
        raise ValueError(f"it has {X.shape[1]:,} features, not the model's {expected:,}.")
    X = fitted.schema.encode(X)
    return sparse.csr_matrix(X, dtype=float) if sparse.issparse(X) else np.asarray(X, float)


def _ordered(labels: Array, order: tuple[str, ...] | None) -> Matrix:
    if order is None and labels.dtype.kind != "f":
        return labels
    order = order or tuple(map(label_text, np.unique(labels)))
    if ((codes := positions_among(labels, order)) < 0).any():
        raise ValueError(f"--order lacks the classes {some(np.unique(labels[codes < 0]))}.")
    return pd.Series(pd.Categorical.from_codes(codes, order, ordered=True))


def _classified(classes: Array, probabilities: Array) -> Predictions:
    return Predictions(classes[probabilities.argmax(axis=1)], classes, probabilities)


def _outcomes(
    fitted: Fitted,
    X: Matrix,
    offset: Array | None,
    level: float | None,
    groups: Matrix,
    kinship: Array | None,
) -> Predictions:
    if fitted.response.has_offset and offset is None:
        raise ValueError("the model was fitted with an offset. Name its column with --offset.")
    scores = prediction.scores(fitted, X, groups, kinship)
    mean, spread = prediction.outcome_moments(fitted, scores, offset)
    limits = None if level is None else prediction.interval(fitted, scores, offset, level)
    are_counts = fitted.models[0].likelihood.is_discrete
    return Predictions(mean, spread=spread, limits=limits, are_counts=are_counts)


def _survival(
    fitted: Fitted,
    X: Matrix,
    times: Sequence[float],
    level: float | None,
    strata: Array | None,
    groups: Matrix,
) -> Predictions:
    if level is not None and not times:
        raise ValueError("--interval bounds the probability of survival. Add --times.")
    mean, spread = survival.log_relative_hazard(fitted, X, groups).T
    curves = survival.survival(fitted, X, times, strata, groups)[..., None] if times else None
    if curves is not None and level is not None:
        curves = np.dstack([curves, survival.band(fitted, X, times, level, strata, groups)])
    return Predictions(mean, spread=spread, times=times, survival=curves)


def by_row(final: BaseEstimator, data: Dataset) -> dict[str, Matrix]:
    """What the final estimator's `fit` takes beside X and y."""
    if data.offset is not None and not _fit_takes(final, "offset"):
        raise ValueError("--offset is for regression. Pass --likelihood poisson, or the like.")
    if data.weights is not None and not _fit_takes(final, "sample_weight"):
        raise ValueError(f"{type(final).__name__} takes no --weights. Pass --method gamp.")
    given = {"offset": data.offset, "sample_weight": data.weights}
    if (kinship := data._kinship) is not None:
        if not _fit_takes(final, "kinship"):
            raise ValueError(f"{type(final).__name__} takes no --kinship. Leave it out.")
        given["kinship"] = kinship[kinship.index].to_numpy()
    if (groups := _named_groups(data, data._layout)) is not None and _fit_takes(final, "groups"):
        groups = groups.loc[:, groups.nunique() > 1]  # A fold may be left with one group.
        # Another library's estimator takes one plain column.
        is_ours = type(final).__module__.startswith("bayes_sparse")
        given["groups"] = None if groups.empty else groups if is_ours else outer_groups(data)
    return {name: value for name, value in given.items() if value is not None}


def _named_groups(data: Dataset, layout: Layout) -> pd.DataFrame | None:
    if data.groups is None or isinstance(data.groups, pd.DataFrame):
        return data.groups
    return pd.Series(data.groups, name=layout.groups).to_frame()


def steps_of(estimator: BaseEstimator) -> list[BaseEstimator]:
    """The steps of a Pipeline, however nested, or the estimator alone."""
    if type(estimator).__name__ != "Pipeline":
        return [] if estimator in (None, "passthrough") else [estimator]
    return [inner for _, step in estimator.steps for inner in steps_of(step)]


def _fit_takes(step: BaseEstimator, name: str) -> bool:
    return name in inspect.signature(step.fit).parameters


def _groups_for(step: BaseEstimator, data: Dataset) -> dict[str, Array | None]:
    return {"groups": outer_groups(data)} if _fit_takes(step, "groups") else {}


def _first_input(data: Dataset, step: BaseEstimator, *, named: bool) -> Matrix:
    X, takes_images = data.X, type(step).__name__ in ("SIFTFeatures", "ColumnMajorImages")
    if type(step).__name__.endswith("Vectorizer"):
        raise ValueError("The model takes raw text, which only Python can give it: use bs.load.")
    if getattr(X, "ndim", None) != 2:
        return X if type(step).__name__ == "SIFTFeatures" else _flattened(X)
    fitted_with_names = hasattr(step, "feature_names_in_")
    if sparse.issparse(X) and (takes_images or fitted_with_names):
        size = 8.0 * X.shape[0] * X.shape[1]
        require_memory(size, "Making the samples dense", "Split the file into parts.")
        X = X.toarray()
    layout = data._layout
    if sparse.issparse(X):
        return X
    if named and data.feature_names:
        return _as_table(X, data.feature_names, layout)
    if layout.columns and layout.feature_columns and not takes_images:
        # A table's gaps are filled, and numbers in place of names are no names to scikit-learn.
        return _as_table(X, [j + 1 for j in layout.feature_columns], layout)
    return X


def _as_table(X: Matrix, names: Sequence[str | int], layout: Layout) -> pd.DataFrame:
    table = pd.DataFrame(X, copy=False).set_axis(list(names), axis=1)
    forms = zip(names, layout.forms or (), strict=False)
    table.attrs[WRITTEN_AS] = {str(name): form for name, form in forms if form}
    return table


def _flattened(images: Array | list[Array]) -> Array:
    if isinstance(images, list) and len({image.shape for image in images}) > 1:
        raise ValueError(
            "The images differ in size or colour, so their pixels are not a common set of "
            "features. Use --method sbsc with no preprocessing, or convert them."
        )
    return np.reshape(images, (len(images), -1))
