"""Choosing an estimator, and the steps before it, for a data set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse.cli.model import input_names
from bayes_sparse.estimators import preprocessing
from bayes_sparse.io.dataset import Dataset, count_gaps, quoted, some
from bayes_sparse.io.labels import label_text
from bayes_sparse.io.names import NameIndex
from bayes_sparse.models.likelihoods.base import BinaryLikelihood
from bayes_sparse.models.likelihoods.ordinal import Ordinal
from bayes_sparse.models.registry import LIKELIHOODS

_MOST_CLASSES_GUESSED = 20
_MOST_UNEVEN_CLASSES = 8  # More whole numbers than this, some of them rare, are probably counts.


@dataclass(frozen=True)
class PipelinePlan:
    """The choices of `bayes-sparse fit`. `settings` go to the estimator's constructor."""

    method: str = "auto"
    task: str = "auto"
    impute: bool = False
    log: bool = False
    tfidf: bool = False
    standardize_within_groups: bool = False
    image_shape: tuple[int, ...] | None = None
    column_major: bool = False
    grid: int | None = None
    smooth: Sequence[str] = ()
    slopes: Sequence[str] = ()
    interactions: Sequence[str] = ()
    wants_ratios: bool = False
    settings: Mapping[str, object] = field(default_factory=dict)


def build_estimator(recipe: PipelinePlan, data: Dataset) -> BaseEstimator:
    """An unfitted estimator; a Pipeline only if steps come before it."""
    is_flat = getattr(data.X, "ndim", None) == 2
    shape = recipe.image_shape or data.image_shape
    has_images = shape is not None or not is_flat
    _check_image_options(recipe, data, is_flat, has_images)
    is_survival = bool(np.asarray(data.y).dtype.names)
    usual = "sbsc" if has_images and not is_survival else "gamp"
    method = usual if recipe.method == "auto" else recipe.method
    has_steps = recipe.log or recipe.tfidf or recipe.standardize_within_groups or has_images
    fills_its_own = method == "gamp" and not has_steps and data._layout.columns is not None
    if (gaps := count_gaps(data)) and not (fills_its_own or recipe.impute):
        warn(f"Filled {gaps:,} gaps with the training median of their feature.", DataWarning)
    asked = (
        (recipe.impute or (gaps and not fills_its_own), preprocessing.MedianImputer),
        (recipe.log, preprocessing.LogTransform),
        (recipe.tfidf, preprocessing.TfIdf),
        (recipe.standardize_within_groups, preprocessing.WithinGroupScaler),
    )
    steps: list[BaseEstimator] = [step() for wanted, step in asked if wanted]
    if data.feature_names and not (recipe.tfidf or sparse.issparse(data.X)):
        for step in steps:  # So that the estimator's own messages can name features.
            step.set_output(transform="pandas")
    if recipe.column_major and shape:
        steps.append(preprocessing.ColumnMajorImages(shape))
    if has_images and (method == "sbsc" or recipe.grid):
        from bayes_sparse.estimators.sbsc.sift import SIFTFeatures

        if steps and not is_flat and not isinstance(data.X, list):
            shape = data.X.shape[1:]  # The earlier steps flatten the images, channels and all.
        steps.append(SIFTFeatures(shape, **({} if recipe.grid is None else {"grid": recipe.grid})))
    settings = {**recipe.settings, **_of_features(recipe, data)}
    if "weighting" in settings and data.weights is None:
        raise ValueError("--weighting says what the weights mean. Name their column in --weights.")
    if is_survival:
        if (method, recipe.task, settings.pop("likelihood", "cox")) != ("gamp", "auto", "cox"):
            raise ValueError(
                "--event asks for Cox's model. Leave out --method, --task and --likelihood."
            )
        name = "GAMPSurvival"
    elif _is_regression(recipe, method, data):
        name = "GAMPRegressor"
    else:
        _check_classes(data, method, is_asked_for=recipe.task != "auto")
        name = f"{method.upper()}Classifier"
        if recipe.wants_ratios and method == "gamp":
            settings.setdefault("likelihood", "logistic")  # The probit has no odds ratios.
    final = final_estimator(name, settings)
    return make_pipeline(*steps, final) if steps else final


def _of_features(recipe: PipelinePlan, data: Dataset) -> dict[str, object]:
    """The options that name features, by position, since an earlier step may drop the names."""
    asked = {
        x: getattr(recipe, x) for x in ("smooth", "slopes", "interactions") if getattr(recipe, x)
    }
    index = NameIndex(input_names(data._layout) if asked else ())

    def place(name: str, option: str) -> int | tuple[int, ...]:
        if option != "interactions":
            return index.require(name, f"--{option}", "feature")
        if name.count(":") != 1:
            raise ValueError(f"--interactions takes 'all' or a pair, as in age:dose, not {name}.")
        return tuple(index.require(part, "--interactions", "feature") for part in name.split(":"))

    settings: dict[str, object] = {}
    for option, texts in asked.items():
        names = [
            x for text in texts for x in (text.split(",") if index.find(text) is None else [text])
        ]
        is_all = "all" in names and option != "slopes"
        settings[option] = "all" if is_all else [place(name, option) for name in names]
    return settings


def without_text(data: Dataset, source: str) -> Dataset:
    """The numeric features alone, for the steps and estimators that take nothing else."""
    layout, texts = data._layout, list(data._layout.text_features or ())
    kept = np.delete(np.arange(data.X.shape[1]), texts).tolist()
    if not kept:
        raise ValueError(f"{source}: these options need numeric features, and it has none.")
    columns = tuple((layout.feature_columns or ())[k] for k in kept)
    left_out = some((layout.columns or ())[(layout.feature_columns or ())[k]] for k in texts)
    warn(f"{source}: Left out {left_out}, since these options take numbers only.", DataWarning)
    names = data.feature_names and tuple(data.feature_names[k] for k in kept)
    layout = replace(
        layout, n_features=len(kept), feature_names=names, feature_columns=columns, text_features=()
    )
    layout = replace(layout, forms=layout.forms and tuple(layout.forms[k] for k in kept))
    return replace(data, X=data.X.iloc[:, kept].to_numpy(), feature_names=names, _layout=layout)


def _check_image_options(
    recipe: PipelinePlan, data: Dataset, is_flat: bool, has_images: bool
) -> None:
    if not has_images and (recipe.column_major or recipe.grid is not None):
        raise ValueError(
            "--column-major and --grid are for images. Add --image-shape, as in 32x32."
        )
    if recipe.column_major and not is_flat:
        raise ValueError("--column-major is for rows of pixels, and these images are not flat.")
    if recipe.image_shape and is_flat and math.prod(recipe.image_shape) != data.X.shape[1]:
        raise ValueError(
            f"--image-shape {'x'.join(map(str, recipe.image_shape))} needs "
            f"{math.prod(recipe.image_shape):,} pixels, but each sample has {data.X.shape[1]:,}."
        )


def _is_regression(recipe: PipelinePlan, method: str, data: Dataset) -> bool:
    labels = np.asarray(data.y)
    is_numeric = labels.dtype.kind in "iuf"
    task = recipe.task
    likelihood = LIKELIHOODS.get(str(recipe.settings.get("likelihood")).lower().replace("_", "-"))
    if task == "auto" and likelihood:
        task = (
            "classification" if isinstance(likelihood, BinaryLikelihood | Ordinal) else "regression"
        )
    if task == "auto" and data.offset is not None:
        task = "regression"
    if task == "regression" and method == "sbsc":
        raise ValueError("SBSC only classifies. For regression, pass --method gamp.")
    if task == "regression" and not is_numeric:
        raise ValueError(f"Regression needs numbers to predict, not {quoted(labels[0])}.")
    if task != "auto" or not is_numeric or method == "sbsc":
        return task == "regression"
    distinct = len(np.unique(labels))
    if labels.dtype.kind == "f":
        return distinct > 2
    return distinct > max(_MOST_CLASSES_GUESSED, len(labels) / 4)


def _check_classes(data: Dataset, method: str, *, is_asked_for: bool) -> None:
    classes, sizes = np.unique(np.asarray(data.y), return_counts=True)
    if method == "gamp" and len(classes) > max(_MOST_CLASSES_GUESSED, 0.9 * len(data)):
        raise ValueError(
            f"There are {len(classes):,} labels among {len(data):,} samples, so nearly every "
            "sample is a class of its own. Check --label."
        )
    is_numbered = np.array_equal(classes, np.arange(1, len(classes) + 1))  # Counts start at 0.
    is_uneven = sizes.min() < sizes.mean() / 4 and not is_numbered
    most = _MOST_UNEVEN_CLASSES if is_uneven else _MOST_CLASSES_GUESSED
    if method == "gamp" and not is_asked_for and classes.dtype.kind in "iu" and len(classes) > most:
        warn(
            f"The labels are taken for {len(classes)} classes. If they are counts, pass "
            "--likelihood poisson or --likelihood negative-binomial; if other quantities, --task "
            "regression. If they are classes, --task classification says so.",
            DataWarning,
        )
    if len(single := classes[sizes == 1]):
        warn(
            f"These classes have one sample each, which is too few to learn or to test: "
            f"{some(map(label_text, single))}. Check their spelling.",
            DataWarning,
        )


def final_estimator(name: str, settings: Mapping[str, object]) -> BaseEstimator:
    import bayes_sparse

    estimator = getattr(bayes_sparse, name)()
    if unknown := settings.keys() - estimator.get_params().keys():
        raise ValueError(
            f"{name} has no option {quoted(min(unknown))}. Its options are "
            f"{', '.join(estimator.get_params())}."
        )
    return estimator.set_params(**settings)
