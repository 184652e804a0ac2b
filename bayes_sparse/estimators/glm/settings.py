"""Reading the GAMP estimators' parameters, and refusing those that make no sense together."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.threads import thread_count
from bayes_sparse._runtime.wording import option
from bayes_sparse.fitting.options import ENGINES
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.likelihoods.logistic import Logistic
from bayes_sparse.models.likelihoods.multinomial import Multinomial
from bayes_sparse.models.likelihoods.ordinal import Ordinal
from bayes_sparse.models.likelihoods.probit import Probit
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.registry import LIKELIHOODS, PRIORS

CHOICES = {
    "mode": ("sum-product", "max-sum"),
    "tuning": ("auto", "em", "loo", "cv"),
    "engine": ENGINES,
    "multiclass": ("auto", "joint", "ovr"),
    "backend": ("numba", "jax"),
    "standardize": ("auto", True, False),
    "fit_intercept": (True, False),
    "background": ("auto", True, False),
    "calibrate": ("auto", True, False),
    "weighting": ("auto", "counts", "relative"),
}


def read_model(settings: dict[str, Any], classifies: bool) -> tuple[Prior, Likelihood]:
    """Check an estimator's parameters, and return its prior and likelihood."""
    for name, allowed in CHOICES.items():
        if name in settings and settings[name] not in allowed:
            raise ValueError(f"{name} must be one of {allowed}, not {settings[name]!r}.")
    _require(settings, "tol", Real, lambda tol: tol > 0, "a positive number")
    _require(settings, "max_iter", Integral, lambda count: count > 0, "a positive integer")
    check_selection(settings)
    thread_count(settings["n_jobs"])
    prior = _named("prior", settings["prior"], PRIORS, Prior)
    likelihood = _named("likelihood", settings["likelihood"], LIKELIHOODS, Likelihood)
    if likelihood.is_of_classes != classifies:
        right = "GAMPRegressor" if classifies else "GAMPClassifier"
        kind = "numbers" if classifies else "classes"
        raise UnsupportedModel(f"{type(likelihood).__name__} describes {kind}. Use {right} for it.")
    if (prior.stated or likelihood.stated) and (settings["mode"], settings["tuning"]) != (
        "sum-product",
        "auto",
    ):
        raise UnsupportedModel(
            f"A hyperprior needs {option('mode', 'sum-product')} and {option('tuning', 'auto')}."
        )
    if settings["mode"] == "max-sum" and not isinstance(likelihood, Multinomial):
        prior.max_sum()
        likelihood.max_sum()
    return prior, likelihood


def for_classes(settings: dict[str, Any], likelihood: Likelihood, n_classes: int) -> Likelihood:
    """The joint model's likelihood, or that of one class against the rest."""
    is_named = isinstance(likelihood, Multinomial)
    if n_classes == 2 or settings["multiclass"] == "ovr":
        return Logistic() if is_named else likelihood
    obstacles = {
        option("mode", "max-sum"): settings["mode"] == "max-sum",
        option("engine", "ep"): settings["engine"] == "ep",
        option("backend", "jax"): settings["backend"] == "jax",
        "the hinge, a bound or label noise": not is_named
        and likelihood not in (Probit(), Logistic()),
    }
    if not any(obstacles.values()):
        return Multinomial(n_classes)
    if is_named or settings["multiclass"] == "joint":
        cause = max(obstacles, key=obstacles.__getitem__)
        raise UnsupportedModel(
            f"The joint model cannot be used with {cause}. Use {option('multiclass', 'ovr')}."
        )
    return likelihood


def for_ordered_classes(likelihood: Ordinal, totals: Array, fit_intercept: bool) -> Ordinal:
    """`totals` are the classes' weights."""
    if len(totals) < 3:
        raise ValueError(
            f"{option('likelihood', 'ordinal')} needs at least three ordered levels, and y has "
            f"{len(totals)}. For two, {option('likelihood', 'logistic')} is the same model."
        )
    if not (totals.all() and fit_intercept):
        raise ValueError(
            "Each ordered level needs a cutpoint, and so both a row of positive weight and "
            f"{option('fit_intercept', True)}."
        )
    if likelihood.gaps is not None and np.shape(likelihood.gaps) != (len(totals) - 2,):
        raise ValueError(f"{len(totals)} levels need a list of {len(totals) - 2} gaps, or None.")
    return likelihood.fill(frequencies=totals / totals.sum())


def check_selection(settings: dict[str, Any]) -> None:
    _require(settings, "threshold", Real, lambda p: 0 <= p <= 1, "between 0 and 1", False)
    _require(settings, "top_k", Integral, lambda count: count > 0, "a positive integer")
    _require(settings, "fdr", Real, lambda rate: 0 < rate < 1, "between 0 and 1")


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")


def _named(role: str, value: Any, known: dict[str, Any], kind: type) -> Any:
    if isinstance(value, kind):
        return value
    if isinstance(value, str) and (name := value.lower().replace("_", "-")) in known:
        return known[name]
    raise ValueError(
        f"{role} must be one of {', '.join(map(repr, known))}, or an object from "
        f"bayes_sparse.models; got {value!r}."
    )


def _require(
    settings: dict[str, Any],
    name: str,
    kind: type,
    holds: Callable[[Any], bool],
    words: str,
    optional: bool = True,
) -> None:
    value = settings[name]
    if not ((optional and value is None) or (isinstance(value, kind) and holds(value))):
        raise ValueError(f"{name} must be {words}, not {value!r}.")
