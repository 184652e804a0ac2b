"""Judging a fast engine's answer against MCMC, and saying what to do about the verdict."""

from functools import partial

import pandas as pd

from bayes_sparse.diagnostics.arviz_data import entry_labels
from bayes_sparse.diagnostics.coding_comparison import compare_coding
from bayes_sparse.diagnostics.comparison import compare_glm
from bayes_sparse.diagnostics.export import Labels, to_arviz
from bayes_sparse.diagnostics.report import Check, Report, Verdict
from bayes_sparse.ppl.answer import Answer, from_chains
from bayes_sparse.ppl.mcmc import Chains
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.tracing import TracedModel

FAST_DRAWS = 4000
_USE_MCMC = "Use method='mcmc' for these parameters. Its draws are already in report.mcmc."
_HELP_MIXING = (
    "Run longer, with larger draws= and warmup=.",
    "Standardise the columns, merge near-duplicates, or tighten vague priors. Each helps mixing.",
)


def judge(model: TracedModel, fast: Answer, sampled: Chains, labels: Labels) -> Report:
    reference = from_chains(sampled)
    recognition, chains = fast.recognition, len(reference.statistics["diverging"])
    fast_data, mcmc_data = to_arviz(model, fast, labels), to_arviz(model, reference, labels)
    compared = (fast.flat, reference.flat, chains, partial(entry_labels, mcmc_data))
    notes = [f"Reference: {reference.description}.", *fast.doubts]
    if fast.hyperparameters:
        notes.append(f"Hyperparameters: {fast.hyperparameters}.")
    if isinstance(recognition, RecognisedCoding):
        table, checks = compare_coding(recognition, *compared)
        notes.append("The rates' spreads are not judged. Variational EM's are too narrow.")
    else:
        assert recognition is not None
        table, checks = compare_glm(recognition, *compared)

    verdicts = {check.verdict for check in checks} | ({"warn"} if fast.doubts else set())
    verdict: Verdict = "fail" if "fail" in verdicts else "warn" if "warn" in verdicts else "pass"
    advice = [] if verdict == "pass" else _advice(fast.method, checks)
    if not reference.converged:
        verdict, advice = "inconclusive", list(_HELP_MIXING)
        notes.append("The chains have not mixed, so the figures above judge nothing.")
    if not fast.converged:
        verdict, advice = "fail", _advice(fast.method, checks)
        notes.append(f"{fast.method.upper()} did not converge.")
    frame = pd.DataFrame(checks).set_index("name").assign(verdict=[c.verdict for c in checks])
    return Report(
        verdict, fast.method, table, frame, tuple(notes), tuple(advice), fast_data, mcmc_data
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


def _advice(method: str, checks: list[Check]) -> list[str]:
    advice = []
    if method == "gamp":
        advice.append(
            "Use EP (method='ep', or engine='ep' in an estimator). GAMP assumes nearly independent "
            "columns, and its error bars are too narrow when they are correlated."
        )
    elif method == "ep":
        advice.append(
            "Merge or drop nearly duplicate columns. EP has one mode, and features that can stand "
            "in for each other give the posterior several."
        )
    if "predict" in checks[-1].name and checks[-1].verdict == "pass":
        advice.append("If you need only predictions, they agree with MCMC's as they are.")
    return [*advice, _USE_MCMC]
