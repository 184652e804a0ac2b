"""Solving a model, and checking the solution."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayes_sparse._runtime.clock import time_limit_doubts, timed_fit
from bayes_sparse._runtime.errors import UnsupportedModel, warn
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse._runtime.wording import Doubt, Vocabulary, announce, speaking
from bayes_sparse.diagnostics.arviz_data import ArviZData, draws_of, posterior_of
from bayes_sparse.diagnostics.export import find_labels, to_arviz
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.diagnostics.validation import fast_draws, judge, judge_nothing, reference_seed
from bayes_sparse.fitting.policy.models import draws_beside_rows, reference_is_ours
from bayes_sparse.posterior.convergence import Convergence, unconverged
from bayes_sparse.ppl import mcmc
from bayes_sparse.ppl.answer import Answer, approximate, from_chains, thinned, with_log_density
from bayes_sparse.ppl.binding import bind, require_observations, stray_index
from bayes_sparse.ppl.explanation import Explanation, explain_model
from bayes_sparse.ppl.mcmc_kernel import NUTS
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.recognition.recognise import recognise
from bayes_sparse.ppl.tracing import ModelFunction, TracedModel
from bayes_sparse.workflow.options import check_options
from bayes_sparse.workflow.prediction import remember_settings

DRAWS = 1000
_SAMPLERS = ("mcmc", "gibbs")


class _FunctionVocabulary(Vocabulary):
    """What an estimator calls its engine is here the method."""

    def option(self, name: str, value: object = None) -> str:
        return super().option("method" if name == "engine" else name, value)

    def phrase(self, text: str) -> str:
        return "more draws" if text == "a smaller tol" else text


def infer(
    model: ModelFunction,
    /,
    *args: object,
    method: str | NUTS = "auto",
    seed: int = 0,
    draws: int | None = None,
    chains: int = 4,
    warmup: int = 500,
    posterior_predictive: bool = False,
    log_likelihood: bool = False,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    **kwargs: object,
) -> ArviZData:
    """The posterior of the NumPyro function `model(*args, **kwargs)`, as ArviZ data.

    `method` is "gibbs", "gamp", "ep", "vem", "mcmc", `NUTS(...)` or "auto". A named engine raises
    `UnsupportedModel` for a model it cannot solve; "auto" warns with the reason and runs MCMC.

    GAMP, EP and VEM give one "chain" of `draws` independent draws, 1000 by default. The samplers
    give `chains` chains of `draws` each, and by default draw until they have mixed.
    `posterior.attrs` says which ran, whether it converged and what became of any hyperpriors.

    `posterior_predictive` and `log_likelihood` add those groups, each of draws × rows numbers.
    With many rows our sampler then returns fewer of its draws, unless `draws` is given.
    Plates name the dimensions; `dims` (site to names) and `coords` (name to labels) add to that.
    """
    settings, method = (method, "mcmc") if isinstance(method, NUTS) else (None, method)
    check_options(method, seed=seed, draws=draws, chains=chains, warmup=warmup)
    with double_precision(), timed_fit(), speaking(_FunctionVocabulary()):
        traced = _bound(model, args, kwargs)
        labels = find_labels(traced, dims, coords)
        answer, reason = try_fast(traced, method, draws or DRAWS, seed, chains, draws)
        if answer is None:
            if method == "auto":
                warn(f"No fast engine solves this model, so MCMC will. {reason}", UserWarning)
            sampled = mcmc.sample(
                traced,
                chains=chains,
                draws=draws,
                warmup=warmup,
                seed=seed,
                settings=settings,
                is_reference=method != "auto",
            )
            answer = from_chains(sampled)
        elif draws is None and (posterior_predictive or log_likelihood):
            densities = traced.at_start.evaluation.log_density
            observations = sum(densities[name].size for name in traced.observed)
            answer = thinned(answer, draws_beside_rows(chains, observations))
        answer = _warned(with_log_density(traced, answer))
        data = to_arviz(
            traced,
            answer,
            labels,
            posterior_predictive=posterior_predictive,
            log_likelihood=log_likelihood,
            seed=seed,
            attrs={"fallback_reason": reason} if reason and method == "auto" else {},
        )
    remember_settings(data, traced, labels)
    return data


def validate(
    model: ModelFunction,
    /,
    *args: object,
    method: str = "auto",
    seed: int = 0,
    draws: int | None = None,
    chains: int = 4,
    warmup: int = 500,
    fast: ArviZData | None = None,
    reference: ArviZData | NUTS | str | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    **kwargs: object,
) -> Report:
    """Solve `model(*args, **kwargs)` by a fast engine and by MCMC, and compare the two.

    The report's verdict is "pass", "warn" or "fail". It is "inconclusive" if the chains have not
    mixed, or if no fast engine solves the model. `draws`, `chains` and `warmup` are MCMC's, and
    the other options are those of `infer`. To judge a result that you have, pass it as `fast`. To
    use chains that you have for this model and data, such as `report.mcmc`, pass `reference`.
    It also takes "mcmc" or `NUTS(...)` for NumPyro's MCMC, and "gibbs" for the compiled sampler,
    which is the default for a model too large for NumPyro.
    """
    check_options(method, seed=seed, draws=draws, chains=chains, warmup=warmup)
    with double_precision(), timed_fit(), speaking(_FunctionVocabulary()):
        traced = _bound(model, args, kwargs)
        labels = find_labels(traced, dims, coords)
        if fast is None:
            answer, reason = try_fast(traced, method, fast_draws(traced.size), seed)
        else:
            answer, reason = _answer_from(fast, traced, "fast"), ""
        if reference is None or isinstance(reference, NUTS | str):
            exact = _reference(
                traced, answer, reference, chains=chains, draws=draws, warmup=warmup, seed=seed
            )
        else:
            exact = _answer_from(reference, traced, "reference")
        if answer is None:
            report = judge_nothing(traced, reason, exact, labels)
        else:
            report = judge(traced, answer, exact, labels)
        for doubt in time_limit_doubts():
            warn(str(doubt))
    for data in (report.fast, report.mcmc):
        if data is not None:
            remember_settings(data, traced, labels)
    return report


def explain(model: ModelFunction, /, *args: object, **kwargs: object) -> Explanation:
    """What `infer` would make of `model(*args, **kwargs)`, without solving it.

    The result lists the methods that can solve it and each site's role or, if only MCMC can, the
    site that prevents the others and how to rewrite it.
    """
    with double_precision():
        return explain_model(_bound(model, args, kwargs))


def _bound(
    model: ModelFunction, args: tuple[object, ...], kwargs: dict[str, object]
) -> TracedModel:
    traced = bind(model, args, kwargs)
    require_observations(traced)
    if problem := stray_index(traced):
        warn(problem, UserWarning)
    return traced


def try_fast(
    model: TracedModel, method: str, n: int, seed: int, chains: int = 4, draws: int | None = None
) -> tuple[Answer | None, str]:
    """The answer of one of our engines, or None and the reason why MCMC must run."""
    if method == "mcmc":
        return None, "method='mcmc' asks for none."
    try:
        answer = approximate(model, method, n, seed, chains, draws)
    except UnsupportedModel as error:
        if method != "auto":
            raise UnsupportedModel(f"method={method!r} cannot solve this model. {error}") from None
        return None, str(error)
    return answer, ""


def _reference(
    model: TracedModel,
    fast: Answer | None,
    choice: NUTS | str | None,
    *,
    chains: int,
    draws: int | None,
    warmup: int,
    seed: int,
) -> Answer:
    """NumPyro's MCMC wherever it can run, and else our sampler."""
    if isinstance(choice, str) and choice not in _SAMPLERS:
        raise ValueError(f"reference must be 'mcmc', 'gibbs', NUTS(...) or draws, not {choice!r}.")
    if choice is None and fast:
        if isinstance(coding := fast.recognition, RecognisedCoding):
            is_ours = fast.method != "gibbs" and not coding.sites.dictionary
        else:
            is_ours = reference_is_ours(model.size, model.indicators)
        choice = "gibbs" if is_ours else None
    if choice == "gibbs":
        n = fast_draws(model.size)
        return approximate(model, "gibbs", n, reference_seed(seed), chains, draws)
    settings = choice if isinstance(choice, NUTS) else None
    return from_chains(
        mcmc.sample(model, chains=chains, draws=draws, warmup=warmup, seed=seed, settings=settings)
    )


def _answer_from(data: ArviZData, model: TracedModel, option: str) -> Answer:
    """`option` is the argument of `validate` that was given these draws."""
    attrs, draws = posterior_of(data).attrs, draws_of(data)
    method, sites = attrs.get("inference_method", "given draws"), model.latent | model.deterministic
    if option == "reference" and method not in _SAMPLERS:
        raise ValueError("reference must be report.mcmc, or infer's result by 'mcmc' or 'gibbs'.")
    for name, site in sites.items():
        if name not in draws or draws[name].shape[2:] != site.value.shape:
            raise ValueError(f"{option} has no draws of site {name!r} of shape {site.value.shape}.")
    statistics = data.sample_stats.data_vars if hasattr(data, "sample_stats") else {}
    return Answer(
        {name: draws[name] for name in sites},
        Convergence(method, bool(attrs.get("converged", True))),
        attrs.get("draws_are", ""),
        recognise(model, "vem" if method == "vem" else "auto") if option == "fast" else None,
        attrs.get("hyperparameters", ""),
        doubts=(Doubt.verbatim(attrs["doubts"]),) if "doubts" in attrs else (),
        statistics={name: values.to_numpy() for name, values in statistics.items()},
    )


def _warned(answer: Answer) -> Answer:
    doubts = [*answer.doubts, *(x for x in time_limit_doubts() if x not in answer.doubts)]
    converged = answer.convergence.converged
    if not (converged or doubts):
        doubts.append(unconverged(answer.method, "its work ran out", "Try method='mcmc'."))
    announce(doubts, converged)
    return replace(answer, doubts=tuple(doubts))
