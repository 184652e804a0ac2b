"""A paragraph of methods for a paper: the model, the priors and the checks of one fit."""

from collections.abc import Iterator, Mapping

import numpy as np
from sklearn.base import BaseEstimator

from bayes_sparse import __version__
from bayes_sparse.cli import summary
from bayes_sparse.cli.model import FileModel, steps_of
from bayes_sparse.cli.selection import Rule, left_out
from bayes_sparse.io.dataset import some
from bayes_sparse.posterior.convergence import STRICT, USUAL
from bayes_sparse.results.fitted import Fitted

_MODELS = {
    "Probit": "probit regression",
    "Logistic": "logistic regression",
    "Multinomial": "multinomial logistic regression",
    "Hinge": "linear classifier with the hinge loss",
    "GaussianNoise": "linear regression with Normal errors",
    "StudentT": "linear regression with Student's t errors",
    "Poisson": "Poisson regression",
    "NegativeBinomial": "negative binomial regression",
    "Cox": "Cox model of proportional hazards, with Efron's method for ties",
}
_APPROXIMATIONS = {
    "gamp": "generalised approximate message passing",
    "ep": "expectation propagation",
}
_TUNINGS = {"em": "expectation maximisation", "loo": "leave-one-out scores", "cv": "held-out folds"}
_MOST_NAMES = 20


def paragraph(model: FileModel, facts: Mapping[str, object], rule: Rule, n_warnings: int) -> str:
    fitted = model.gamp()
    parts = [*_model(model, fitted, facts), *_priors(model.final, fitted), *_engine(fitted)]
    parts.append(_selection(model.final, rule))
    scores = summary.readable(model.layout.held_out or {})
    if folds := scores.pop("folds", None):
        listed = ", ".join(f"{name} {score}" for name, score in scores.items())
        whole = f", which never split a {model.layout.groups!r}," if model.layout.groups else ""
        parts.append(f"Cross-validation in {folds} folds{whole} gave: {listed}.")
    warned = f"{_counted(n_warnings, 'warning')}, listed above" if n_warnings else "no warning"
    return " ".join([*parts, f"The program gave {warned}."])


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def convergence(fitted: Fitted) -> str:
    """The verdict of the fit's own stopping rule, which is what its warning follows."""
    runs = summary.sampler_runs(fitted)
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


def stricter_standard(fitted: Fitted) -> str | None:
    runs = summary.sampler_runs(fitted)
    is_short = any(each.r_hat > STRICT.r_hat or each.ess < STRICT.ess for each in runs)
    if not (is_short and fitted.converged):
        return None
    return (
        f"Some journals ask for more: an R-hat of {STRICT.r_hat} and an effective sample size "
        f"of {STRICT.ess}. For longer chains, pass --engine gibbs --set tol=0.015."
    )


def source_of_predictions(fitted: Fitted) -> str | None:
    """What stands between the printed weights and the predicted probabilities, if anything."""
    calibrations = [each.calibration for each in fitted.posteriors if each.calibration]
    if not calibrations:
        return None
    is_blend = any(each.others for each in calibrations)
    how = "a blend of this model and a ridge regression," if is_blend else "this model's scores,"
    return (
        f"The weights above are not the whole of the predictions. Those come from {how} calibrated "
        "on held-out samples. To predict and be scored by the printed equation alone, as a "
        "published risk score must, fit with --set calibrate=false."
    )


def _iterations(fitted: Fitted) -> int:
    return max(each.convergence.iterations for each in fitted.posteriors)


def _model(model: FileModel, fitted: Fitted, facts: Mapping[str, object]) -> Iterator[str]:
    final, layout, schema = model.final, model.layout, fitted.schema
    kind = _MODELS[type(fitted.models[0].likelihood).__name__]
    if len(fitted.posteriors) > 1:
        kind += ", for each class against the rest"
    facts = facts if "estimator" in facts else {}  # Scores alone count the samples of a test.
    size = f" in {facts['n_samples']:,} samples" if "n_samples" in facts else ""
    size += f" with {facts['n_events']:,} events" if "n_events" in facts else ""
    size += f", of which we had the {facts['fitted_to']}," if "fitted_to" in facts else ""
    outcome = repr(layout.label) if layout.label else "the outcome"
    features = _counted(final.n_features_in_, "feature")
    yield (
        f"We related {outcome} to {features}{size} by a Bayesian {kind} "
        f"(bayes_sparse {__version__})."
    )
    roles = {"offset": layout.offset, **(layout.roles or {})}
    sentences = {
        "offset": "The offset was {!r}.",
        "entry": "Each sample was at risk from its {!r}.",
        "strata": "Each {!r} had its own baseline hazard.",
        "weights": "The samples were weighted by {!r}, taken as "
        + ("relative weights." if final.weighting == "relative" else "counts."),
    }
    yield from (text.format(roles[role]) for role, text in sentences.items() if roles.get(role))
    if steps := [type(step).__name__ for step in steps_of(model.estimator)[:-1]]:
        yield f"The features first went through these steps: {', '.join(steps)}."
    if final.encoding_ and len(final.encoding_.filled):
        yield "Missing numbers were replaced by the training median."
    if schema.curves:
        yield (
            "These features also had a penalised spline, which was in or out of the model as a "
            f"whole: {some(schema.labels[schema.curved_features], _MOST_NAMES)}."
        )


def _priors(final: BaseEstimator, fitted: Fitted) -> Iterator[str]:
    prior = fitted.priors[0]
    scaled = " of the standardised features" if np.any(fitted.layout.scale != 1) else ""
    kind = "a spike-and-slab prior" if prior.has_spike else "a shrinkage prior"
    yield f"The weights{scaled} had {kind}, {summary.of_component(prior)}."
    is_named = isinstance(final.prior, str)
    if not (is_named or final.prior.free or final.prior.stated):
        yield "These values were fixed in advance."
    elif final.tuning != "auto" or fitted.is_point:
        yield f"Its free values were chosen by {_TUNINGS.get(final.tuning, _TUNINGS['loo'])}."
    else:
        of_sparsity = " and on the logit of the sparsity" if prior.has_spike else ""
        default = f"Normal hyperpriors on the log of the predictor's variance{of_sparsity}"
        stated = default if is_named or not final.prior.stated else "the stated hyperpriors"
        how = "posterior centres" if summary.sampler_runs(fitted) else "estimates"
        yield f"Its free values are {how}, under {stated}."
    if len(forced := fitted.schema.forced):
        listed = some(fitted.schema.labels[forced], _MOST_NAMES)
        yield f"These were always in the model, with wide Normal priors: {listed}."
    for name, row in final.group_summary().iterrows():
        limits = f" (95% interval {row['lower']:.3g} to {row['upper']:.3g})"
        yield (
            f"Each of the {row['n_groups']:,.0f} values of {name!r} had a Normal intercept, whose "
            f"standard deviation had a half-Normal prior and was estimated as {row['mean']:.3g}"
            f"{limits if np.isfinite(row['lower']) else ''}."
        )


def _engine(fitted: Fitted) -> Iterator[str]:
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
    yield convergence(fitted)


def _selection(final: BaseEstimator, rule: Rule) -> str:
    threshold, top, fdr = rule.of(final)
    if top:
        return f"We report the {top} most probable features."
    if fdr:
        return f"We selected features at an expected false discovery rate of {fdr:g}."
    return (
        f"We selected the features with a posterior probability above {threshold:g}, and the "
        f"leading members of each 95% credible set. {left_out(final, rule)}"
    ).strip()
