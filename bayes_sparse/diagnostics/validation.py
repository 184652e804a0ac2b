"""Judging a fast engine's answer against MCMC, and saying what to do about the verdict."""

from functools import partial
from typing import NamedTuple

import pandas as pd

from bayes_sparse.diagnostics.arviz_data import ArviZData, entry_labels
from bayes_sparse.diagnostics.coding_comparison import compare_coding
from bayes_sparse.diagnostics.comparison import compare_glm
from bayes_sparse.diagnostics.export import Labels, to_arviz
from bayes_sparse.diagnostics.report import Check, Report, Verdict
from bayes_sparse.ppl.answer import Answer, from_chains
from bayes_sparse.ppl.mcmc import Chains
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.tracing import TracedModel

FAST_DRAWS = 4000
_USE_EXACT = "Use the exact sampler, 'gibbs', or MCMC. The reference's draws are in report.mcmc."
_SEPARABLE = (
    "The classes are separable. Under complete separation only the prior bounds the weights, and "
    "the posterior is too skewed for a Gaussian. A narrower prior helps."
)
_HELP_MIXING = (
    "Run longer, with larger draws= and warmup=.",
    "Standardise the columns, merge near-duplicates, or tighten vague priors. Each helps mixing.",
)


class Side(NamedTuple):
    """The answer that is judged, or its reference."""

    method: str
    converged: bool
    notes: tuple[str, ...]  # For the one judged, its doubts.
    data: ArviZData


def judge(model: TracedModel, fast: Answer, sampled: Chains, labels: Labels) -> Report:
    reference = from_chains(sampled)
    recognition, chains = fast.recognition, len(next(iter(reference.draws.values())))
    fast_data, mcmc_data = to_arviz(model, fast, labels), to_arviz(model, reference, labels)
    labeller, is_separable = partial(entry_labels, mcmc_data), False
    notes = [f"Reference: {reference.description}."]
    if fast.hyperparameters:
        notes.append(f"Hyperparameters: {fast.hyperparameters}.")
    if isinstance(recognition, RecognisedCoding):
        table, checks = compare_coding(recognition, fast.flat, reference.flat, chains, labeller)
        notes.append("The rates' spreads are not judged. Variational EM's are too narrow.")
    else:
        assert recognition is not None
        table, checks, is_separable = compare_glm(
            recognition.reading, fast.draws, reference.draws, labeller
        )
    judged = Side(fast.method, fast.converged, fast.doubts, fast_data)
    exact = Side(reference.method, reference.converged, tuple(notes), mcmc_data)
    return verdict_on(table, checks, judged, exact, is_separable)


def verdict_on(
    table: pd.DataFrame, checks: list[Check], fast: Side, reference: Side, is_separable: bool
) -> Report:
    verdicts = {check.verdict for check in checks} | ({"warn"} if fast.notes else set())
    verdict: Verdict = "fail" if "fail" in verdicts else "warn" if "warn" in verdicts else "pass"
    notes = [*reference.notes, *fast.notes]
    advice = [] if verdict == "pass" else _advice(fast.method, checks, is_separable)
    if not reference.converged:
        verdict, advice = "inconclusive", [_SEPARABLE] * is_separable + list(_HELP_MIXING)
        notes.append("The chains have not mixed, so the figures above judge nothing.")
    if not fast.converged:
        verdict, advice = "fail", _advice(fast.method, checks, is_separable)
        notes.append(f"{fast.method.upper()} did not converge.")
    frame = pd.DataFrame(checks).set_index("name").assign(verdict=[c.verdict for c in checks])
    return Report(
        verdict, fast.method, table, frame, tuple(notes), tuple(advice), fast.data, reference.data
    )


def judge_nothing(model: TracedModel, reason: str, sampled: Chains, labels: Labels) -> Report:
    """The report on a model that only MCMC solves."""
    reference = from_chains(sampled)
    notes = (f"There is no fast answer to check. {reason}", f"MCMC: {reference.description}.")
    advice = (
        ("The chains have mixed, so use report.mcmc.",) if reference.converged else _HELP_MIXING
    )
    data = to_arviz(model, reference, labels)
    return Report("inconclusive", "mcmc", pd.DataFrame(), pd.DataFrame(), notes, advice, None, data)


def _advice(method: str, checks: list[Check], is_separable: bool) -> list[str]:
    advice = [_SEPARABLE] * is_separable
    if method == "gamp":
        advice.append(
            "Use EP (method='ep', or engine='ep' in an estimator). GAMP assumes nearly independent "
            "columns, and its error bars are too narrow when they are correlated."
        )
    elif method == "ep" and not is_separable:
        advice.append(
            "Merge or drop nearly duplicate columns. EP has one mode, and features that can stand "
            "in for each other give the posterior several."
        )
    if "predict" in checks[-1].name and checks[-1].verdict == "pass":
        advice.append("If you need only predictions, they agree with MCMC's as they are.")
    return [*advice, "Sample for longer, with a smaller tol." if method == "gibbs" else _USE_EXACT]
