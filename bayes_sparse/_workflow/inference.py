"""Solving a model, and checking the solution."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bayes_sparse._runtime.errors import UnsupportedModel, warn
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse._workflow.options import check_options
from bayes_sparse._workflow.prediction import remember_settings
from bayes_sparse.diagnostics.arviz_data import ArviZData, draws_of, posterior_of
from bayes_sparse.diagnostics.export import find_labels, to_arviz
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.diagnostics.validation import FAST_DRAWS, judge, judge_nothing
from bayes_sparse.fitting.doubts import announce
from bayes_sparse.posterior.mixing import check_mixing
from bayes_sparse.ppl import mcmc
from bayes_sparse.ppl.answer import Answer, approximate, from_chains
from bayes_sparse.ppl.binding import bind, require_observations
from bayes_sparse.ppl.coding_answer import compiled_reference
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.recognition.recognise import recognise
from bayes_sparse.ppl.tracing import Point, TracedModel

DRAWS = 1000


def infer(
    model: Callable[..., Any],
    /,
    *args: Any,
    method: str = "auto",
    seed: int = 0,
    draws: int | None = None,
    chains: int = 4,
    warmup: int = 500,
    posterior_predictive: bool = False,
    log_likelihood: bool = False,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> ArviZData:
    """The posterior of the NumPyro function `model(*args, **kwargs)`, as ArviZ data.

    `method` is "gamp", "ep", "vem", "mcmc" or "auto". A named fast engine raises
    `UnsupportedModel` for a model it cannot solve; "auto" warns with the reason and runs MCMC.

    A fast engine gives one "chain" of `draws` independent draws, 1000 by default. MCMC gives
    `chains` chains of `draws` each after `warmup`; by default it draws until they have mixed.
    `posterior.attrs` says which ran, whether it converged and what became of any hyperpriors.

    `posterior_predictive` and `log_likelihood` add those groups, each of draws × rows numbers.
    Plates name the dimensions; `dims` (site to names) and `coords` (name to labels) add to that.
    """
    check_options(method, seed=seed, draws=draws, chains=chains, warmup=warmup)
    with double_precision():
        traced = bind(model, args, kwargs)
        require_observations(traced)
        labels = find_labels(traced, dims, coords)
        answer, reason = try_fast(traced, method, draws or DRAWS, seed)
        if answer is None:
            if method == "auto":
                warn(f"No fast engine solves this model, so MCMC will. {reason}", UserWarning)
            sampled = mcmc.sample(traced, chains=chains, draws=draws, warmup=warmup, seed=seed)
            answer = from_chains(sampled)
        _warn_of_trouble(answer)
        data = to_arviz(
            traced,
            answer,
            labels,
            posterior_predictive=posterior_predictive,
            log_likelihood=log_likelihood,
            seed=seed,
            attrs={"fallback_reason": reason} if reason and method == "auto" else {},
        )
    remember_settings(data, traced)
    return data


def validate(
    model: Callable[..., Any],
    /,
    *args: Any,
    method: str = "auto",
    seed: int = 0,
    draws: int | None = None,
    chains: int = 4,
    warmup: int = 500,
    fast: ArviZData | None = None,
    reference: ArviZData | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> Report:
    """Solve `model(*args, **kwargs)` by a fast engine and by MCMC, and compare the two.

    The report's verdict is "pass", "warn" or "fail". It is "inconclusive" if the chains have not
    mixed, or if no fast engine solves the model. `draws`, `chains` and `warmup` are MCMC's, and
    the other options are those of `infer`. To judge a result that you have, pass it as `fast`. To
    use chains that you have for this model and data, such as `report.mcmc`, pass `reference`.
    """
    check_options(method, seed=seed, draws=draws, chains=chains, warmup=warmup)
    with double_precision():
        traced = bind(model, args, kwargs)
        require_observations(traced)
        labels = find_labels(traced, dims, coords)
        if fast is None:
            answer, reason = try_fast(traced, method, FAST_DRAWS, seed)
        else:
            answer, reason = _answer_from(fast, traced), ""
        sampled = None if reference is None else _chains_from(reference, traced)
        if answer and answer.method != "gibbs" and isinstance(answer.recognition, RecognisedCoding):
            sampled = sampled or compiled_reference(answer.recognition, chains, draws, seed)
        if sampled is None:
            sampled = mcmc.sample(traced, chains=chains, draws=draws, warmup=warmup, seed=seed)
        if answer is None:
            report = judge_nothing(traced, reason, sampled, labels)
        else:
            report = judge(traced, answer, sampled, labels)
    for data in (report.fast, report.mcmc):
        if data is not None:
            remember_settings(data, traced)
    return report


def try_fast(model: TracedModel, method: str, n: int, seed: int) -> tuple[Answer | None, str]:
    """A fast engine's answer, or None and the reason why MCMC must run."""
    if method == "mcmc":
        return None, "method='mcmc' asks for none."
    try:
        return approximate(model, method, n, seed), ""
    except UnsupportedModel as error:
        if method != "auto":
            raise UnsupportedModel(f"method={method!r} cannot solve this model. {error}") from None
        return None, str(error)


def _draws_from(data: ArviZData, model: TracedModel, option: str) -> Point:
    draws, sites = draws_of(data), model.latent | model.deterministic
    for name, site in sites.items():
        if name not in draws or draws[name].shape[2:] != site.value.shape:
            raise ValueError(f"{option} has no draws of site {name!r} of shape {site.value.shape}.")
    return {name: draws[name] for name in sites}


def _chains_from(data: ArviZData, model: TracedModel) -> mcmc.Chains:
    if posterior_of(data).attrs.get("inference_method") != "mcmc":
        raise ValueError("reference must be report.mcmc, or a result of infer(method='mcmc').")
    draws = _draws_from(data, model, "reference")
    statistics = {name: values.to_numpy() for name, values in data.sample_stats.data_vars.items()}
    sampler = posterior_of(data).attrs["draws_are"].partition(";")[0]
    return mcmc.Chains(draws, statistics, sampler, check_mixing(draws))


def _answer_from(data: ArviZData, model: TracedModel) -> Answer:
    attrs = posterior_of(data).attrs
    method = attrs.get("inference_method", "given draws")
    return Answer(
        _draws_from(data, model, "fast"),
        method,
        bool(attrs.get("converged", True)),
        attrs.get("draws_are", ""),
        recognise(model, "vem" if method == "vem" else "auto"),
        attrs.get("hyperparameters", ""),
    )


def _warn_of_trouble(answer: Answer) -> None:
    doubts = list(answer.doubts)
    if answer.method == "mcmc" and not answer.converged:
        doubts.append(
            f"The chains have not mixed ({answer.description}). Raise draws= and warmup=."
        )
    elif not (answer.converged or doubts):
        doubts.append(f"{answer.method.upper()} did not converge. Try method='mcmc'.")
    announce(doubts, answer.converged)
