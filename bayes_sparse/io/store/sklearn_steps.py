"""The scikit-learn classes that a model file may hold.

Each predicts by NumPy or SciPy operations that check shapes. Trees and kernel machines are left
out because their compiled code trusts the stored indices.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from bayes_sparse.io.dataset import quoted

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

STEPS = {
    "Pipeline": "sklearn.pipeline",
    "ColumnTransformer": "sklearn.compose",
    "OneHotEncoder": "sklearn.preprocessing",
    "OrdinalEncoder": "sklearn.preprocessing",
    "StandardScaler": "sklearn.preprocessing",
    "MinMaxScaler": "sklearn.preprocessing",
    "MaxAbsScaler": "sklearn.preprocessing",
    "RobustScaler": "sklearn.preprocessing",
    "Normalizer": "sklearn.preprocessing",
    "Binarizer": "sklearn.preprocessing",
    "FunctionTransformer": "sklearn.preprocessing",
    "SimpleImputer": "sklearn.impute",
    "MissingIndicator": "sklearn.impute",
    "CountVectorizer": "sklearn.feature_extraction.text",
    "TfidfVectorizer": "sklearn.feature_extraction.text",
    "TfidfTransformer": "sklearn.feature_extraction.text",
    "VarianceThreshold": "sklearn.feature_selection",
    "SelectKBest": "sklearn.feature_selection",
    "PCA": "sklearn.decomposition",
    "TruncatedSVD": "sklearn.decomposition",
    "LogisticRegression": "sklearn.linear_model",
    "LinearRegression": "sklearn.linear_model",
    "Ridge": "sklearn.linear_model",
    "LinearSVC": "sklearn.svm",
}
_FUNCTIONS = {
    **dict.fromkeys(("log1p", "expm1", "log", "log2", "log10", "exp", "sqrt", "arcsinh"), "numpy"),
    **dict.fromkeys(("f_classif", "f_regression", "chi2"), "sklearn.feature_selection"),
}
TAKE_TEXT = ("ColumnTransformer", "OneHotEncoder", "OrdinalEncoder")
NOT_SAVED = {"_stop_words_id"}  # An address in memory.


def function_name(function: Callable[..., object]) -> str | None:
    name = getattr(function, "__name__", "")
    return name if name in _FUNCTIONS and function_named(name) is function else None


def function_named(name: str) -> Callable[..., object]:
    if name not in _FUNCTIONS:
        raise ValueError(f"it names the function {quoted(name)}, which model files cannot hold.")
    return getattr(import_module(_FUNCTIONS[name]), name)


def check_step(name: str, step: BaseEstimator) -> None:
    """Refuse settings under which using the step would touch files or unchecked memory."""
    if name == "Pipeline":
        step.memory = None  # A cache folder is read by unpickling, and is no part of the model.
        if not step.steps or not all(
            isinstance(title, str) and (part in (None, "passthrough") or hasattr(part, "fit"))
            for title, part in step.steps
        ):
            raise ValueError("its Pipeline has a step that is not an estimator.")
    if name == "ColumnTransformer":
        step.n_jobs = None  # A file does not get to start processes.
        parts = [part for _, part, _ in (*step.transformers, *getattr(step, "transformers_", ()))]
        if not all(part in ("drop", "passthrough") or hasattr(part, "fit") for part in parts):
            raise ValueError("its ColumnTransformer has a part that is not an estimator.")
    if name == "OneHotEncoder" and hasattr(step, "categories_") and not _has_sound_widths(step):
        raise ValueError("its OneHotEncoder has levels that do not fit its columns.")
    if name == "FunctionTransformer" and (step.kw_args or step.inv_kw_args):
        raise ValueError("a FunctionTransformer with kw_args cannot be stored.")
    if name.endswith("Vectorizer"):
        if step.input != "content":
            raise ValueError(f"a {name} that opens files cannot be stored; use input='content'.")
        if not (isinstance(step.ngram_range[1], int) and step.ngram_range[1] <= 100):
            raise ValueError(f"its {name} has an invalid ngram_range.")
        columns = getattr(step, "vocabulary_", {}).values()
        if sorted(columns) != list(range(len(columns))):
            raise ValueError(f"its {name} has a vocabulary that does not number its columns.")


def _has_sound_widths(encoder: BaseEstimator) -> bool:
    """Whether every level lands in its feature's columns: SciPy is given them unchecked."""
    nothing = [None] * len(encoder.categories_)
    mappings = encoder._default_to_infrequent_mappings if encoder._infrequent_enabled else nothing
    dropped = encoder._drop_idx_after_grouping
    parts = (encoder.categories_, mappings, nothing if dropped is None else dropped)
    for levels, mapping, drop, width in zip(*parts, encoder._n_features_outs, strict=True):
        places = list(range(len(levels))) if mapping is None else mapping.tolist()
        used = range(width + (drop is not None))
        if len(places) != len(levels) or len(used) > len(levels) or set(places) != set(used):
            return False
        if drop is not None and drop not in used:
            return False
    return True
