"""A paragraph of methods for a paper: the model, the priors and the checks of one fit."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayes_sparse._runtime import __version__
from bayes_sparse.fitting.default_model import EXPECTED_EFFECTS, FLOOR
from bayes_sparse.models.component import Component
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.registry import PRIORS
from bayes_sparse.posterior.convergence import USUAL, Convergence
from bayes_sparse.results import tables
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.results.naming import has_kinship
from bayes_sparse.structure.model import Role

_MODELS = {
    "Probit": "probit regression",
    "Logistic": "logistic regression",
    "Multinomial": "multinomial logistic regression",
    "Hinge": "linear classifier with the hinge loss",
    "GaussianNoise": "linear regression with Normal errors",
    "StudentT": "linear regression with Student's t errors",
    "Poisson": "Poisson regression",
    "NegativeBinomial": "negative binomial regression",
    "Ordinal": "ordinal regression with cumulative odds",
    "Cox": "Cox model of proportional hazards, with Efron's method for ties",
}
_APPROXIMATIONS = {
    "gamp": "generalised approximate message passing",
    "ep": "expectation propagation",
}
_TUNINGS = {"em": "expectation maximisation", "loo": "leave-one-out scores", "cv": "held-out folds"}
_MOST_NAMES = 20


class Study(NamedTuple):
    """What a fit does not keep of its data."""

    outcome: str | None
    size: str  # Such as " in 120 samples".
    design: Sequence[str] = ()  # Sentences about offsets, weights and preprocessing.


def paragraph(
    fitted: Fitted, estimator: Any, study: Study, rule: tuple[float, int | None, float | None]
) -> str:
    """`estimator` gives the options, and `rule` the threshold, top_k and fdr of the selection."""
    outcome = repr(study.outcome) if study.outcome else "the outcome"
    features = _counted(fitted.schema.n_features, "feature")
    parts = [
        f"We related {outcome} to {features}{study.size} by a Bayesian {kind_of_model(fitted)} "
        f"(bayes_sparse {__version__}).",
        *study.design,
        *_columns(fitted),
        *_priors(estimator, fitted),
        *_pairs(estimator, fitted),
        background(fitted),
        *engine(fitted),
        _selection(*rule),
    ]
    return " ".join(filter(None, parts))


def warned(count: int) -> str:
    return f"The program gave {_counted(count, 'warning') if count else 'no warning'}."


def kind_of_model(fitted: Fitted) -> str:
    if fitted.response.is_matched:
        return "conditional logistic regression on matched sets"
    name = type(fitted.models[0].likelihood).__name__
    kind = _MODELS.get(name, f"regression with the likelihood {name}")
    return kind + ", for each class against the rest" * (len(fitted.posteriors) > 1)


def listed(phrases: Sequence[str], most: int = _MOST_NAMES, total: int = 0) -> str:
    rest = (total or len(phrases)) - most
    return ", ".join(phrases[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def component(part: Component) -> str:
    """A prior or a likelihood, with its values."""
    values = {name.replace("_", " "): np.ravel(getattr(part, name)) for name in part.domains}
    parts = (
        f"{name} {listed([f'{x:.3g}' for x in v[:3]], 3, len(v))}" for name, v in values.items()
    )
    return f"{type(part).__name__} ({', '.join(parts)})".removesuffix(" ()")


def sampler_runs(fitted: Fitted) -> list[Convergence]:
    """How each run of Markov chains ended."""
    return [each.convergence for each in fitted.posteriors if each.engine == "gibbs"]


def background(fitted: Fitted) -> str:
    if not fitted.posteriors[0].background:
        return ""
    what = (
        "Each sample also had a Normal effect, with a covariance in proportion to the kinship."
        if has_kinship(fitted)
        else "Every weight also had a small Normal part, whether or not its feature was in."
    )
    is_of_outcome = fitted.models[0].likelihood.is_gaussian
    low, high = fitted.background_share_interval
    limits = f" (95% interval {low:.1%} to {high:.1%})" if np.isfinite(low) else ""
    return (
        f"{what} The scale of this background had a log-uniform hyperprior, and it accounted for "
        f"{fitted.background_share:.1%}{limits} of the variance of the "
        f"{'outcome' if is_of_outcome else 'linear predictor'}."
    )


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _convergence(fitted: Fitted) -> str:
    """The verdict of the fit's own stopping rule, which is what its warning follows."""
    runs = sampler_runs(fitted)
    if not runs:
        verb = "converged in" if fitted.converged else "did not converge in"
        return f"It {verb} {_iterations(fitted):,} iterations."
    return (
        f"The chains {'met' if fitted.converged else 'did not meet'} the stopping rule, which "
        f"asks for a split R-hat of at most {USUAL.r_hat}, an effective sample size of at least "
        f"{USUAL.ess}, and a Monte Carlo error within the tolerance. Over the leading and the most "
        f"uncertain features and the hyperparameters, R-hat was at most "
        f"{max(each.r_hat for each in runs):.3f}, the effective sample size at least "
        f"{min(each.ess for each in runs):.0f}, and the Monte Carlo error of an inclusion "
        f"probability at most {max(each.inclusion_error for each in runs):.3f}."
    )


def _iterations(fitted: Fitted) -> int:
    return max(each.convergence.iterations for each in fitted.posteriors)


def _named(fitted: Fitted, features: Any) -> str:
    return listed(list(map(repr, fitted.schema.labels[features].tolist())))


def _columns(fitted: Fitted) -> Iterator[str]:
    schema = fitted.schema
    if schema.encoding and len(schema.encoding.filled):
        yield "Missing numbers were replaced by the training median."
    if schema.curves:
        yield (
            "These features also had a penalised spline, which was in or out of the model as a "
            f"whole: {_named(fitted, schema.curved_features)}."
        )


def _pairs(estimator: Any, fitted: Fitted) -> Iterator[str]:
    if not fitted.schema.pairs:
        return
    names = list(dict.fromkeys(fitted.schema.products[1]))
    yield (
        f"Products of {_counted(len(names), 'pair')} of centred features had the same slab and a "
        "sparsity of their own, under which a pair is likelier when its parts are in."
    )
    if isinstance(estimator.interactions, str) and estimator.interactions == "all":
        yield "Those were the most promising in a search, and the prior allowed for all it covered."
    else:
        yield f"They were named in advance: {listed(names)}."


def _hyperpriors(fitted: Fitted, asked: Prior) -> Iterator[str]:
    """Those of fitting/default_model.py, for the values that `asked` leaves to be learned."""
    if asked.stated:
        yield f"Its {' and '.join(asked.stated).replace('_', ' ')} had the stated hyperprior."
    if asked.inclusion is None:
        count = len(fitted.schema.selectable(fitted.layout.columns).starts)
        yield (
            f"The sparsity had a Beta(1, {max(count / EXPECTED_EFFECTS, 1):.3g}) hyperprior, which "
            "expects a few effects and lets the data show more."
        )
    is_total_bounded = asked.inclusion is not None and "sparsity" not in asked.stated
    if asked.slab.free and is_total_bounded:
        yield "The variance of the linear predictor had a log-Normal hyperprior."
    elif asked.slab.free:
        yield (
            f"The slab's scale had a log-uniform hyperprior, from {FLOOR:g} standard errors of a "
            "weight up to a size at which one feature would dominate the outcome. So a feature is "
            "in when its effect is one that the study could detect."
        )
    if fitted.models[0].having(Role.OWN_SCALE):
        yield "Each category or curve was in or out as a whole, with a slab scale of its own."


def _priors(estimator: Any, fitted: Fitted) -> Iterator[str]:
    prior, asked = fitted.priors[0], estimator.prior
    asked = PRIORS[asked.lower().replace("_", "-")] if isinstance(asked, str) else asked
    scaled = " of the standardised features" if np.any(fitted.layout.scale != 1) else ""
    kind = "a spike-and-slab prior" if prior.has_spike else "a shrinkage prior"
    yield f"The weights{scaled} had {kind}, {component(prior)}."
    if not (asked.free or asked.stated):
        yield "These values were fixed in advance."
    elif estimator.tuning != "auto" or fitted.is_point:
        yield f"Its free values were chosen by {_TUNINGS.get(estimator.tuning, _TUNINGS['loo'])}."
    else:
        yield f"Its free values are {'posterior centres' if sampler_runs(fitted) else 'estimates'}."
        if fitted.hyperprior:  # An older file was fitted under other hyperpriors.
            yield from _hyperpriors(fitted, asked)
    if len(forced := fitted.schema.forced):
        yield f"These were always in the model, with wide Normal priors: {_named(fitted, forced)}."
    by_factor = tables.group_summary(fitted, 0.95).iterrows()
    for factor, (name, row) in zip(fitted.schema.factors, by_factor, strict=True):
        feature, _, grouping = ("", "", name) if factor.slope is None else name.partition("|")
        effect = f"slope on {feature!r}" if feature else "intercept"
        limits = f" (95% interval {row['lower']:.3g} to {row['upper']:.3g})"
        yield (
            f"Each of the {row['n_groups']:,.0f} values of {grouping!r} had a Normal {effect}, "
            "whose standard deviation had a half-Normal prior and was estimated as "
            f"{row['mean']:.3g}{limits if np.isfinite(row['lower']) else ''}."
        )


def engine(fitted: Fitted) -> Iterator[str]:
    if samples := [
        each.sample for each in fitted.posteriors if each.engine == "gibbs" and each.sample
    ]:
        yield (
            f"The posterior was sampled by {samples[0].n_chains} Markov chains, of up to "
            f"{_iterations(fitted):,} iterations each after a warm-up."
        )
    for engine in sorted({each.engine for each in fitted.posteriors} - {"gibbs"}):
        how = "posterior's mode was found" if fitted.is_point else "posterior was approximated"
        yield f"The {how} by {_APPROXIMATIONS[engine]}, and not checked by sampling."
    yield _convergence(fitted)


def _selection(threshold: float, top: int | None, fdr: float | None) -> str:
    if top:
        return f"We report the {top} most probable features."
    if fdr:
        return f"We selected features at an expected false discovery rate of {fdr:g}."
    return (
        f"We selected the features with a posterior probability above {threshold:g}, and the "
        "leading members of each 95% credible set."
    )
