"""Judging a fast engine's answer against MCMC, and saying what to do about the verdict."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_sparse._runtime.wording import Doubt, option, phrase
from bayes_sparse.diagnostics.arviz_data import ArviZData, entry_labels
from bayes_sparse.diagnostics.coding_comparison import compare_coding
from bayes_sparse.diagnostics.comparison import compare_glm
from bayes_sparse.diagnostics.export import Labels, to_arviz
from bayes_sparse.diagnostics.report import Check, Report, Verdict
from bayes_sparse.posterior.convergence import Convergence
from bayes_sparse.ppl.answer import Answer
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.tracing import TracedModel

_FEWEST_DRAWS, _MOST_DRAWS = 500, 4000
_DRAWN_NUMBERS = 20_000_000
_SEPARABLE = (
    "The classes are separable. Under complete separation only the prior bounds the weights, and "
    "the posterior is too skewed for a Gaussian. A narrower prior helps."
)
_HELP_MIXING = (
    "Run longer, with larger draws=.",
    "Standardise the columns, merge near-duplicates, or tighten vague priors. Each helps mixing.",
)


class Side(NamedTuple):
    """The answer that is judged, or its reference."""

    convergence: Convergence
    notes: tuple[str | Doubt, ...]  # For the one judged, its doubts.
    data: ArviZData


def fast_draws(size: int) -> int:
    """How many draws of `size` numbers to judge an answer by."""
    return int(np.clip(_DRAWN_NUMBERS // size, _FEWEST_DRAWS, _MOST_DRAWS))


def reference_seed(seed: int) -> int:
    """A fit may have had the same seed, and a sampler would then agree with it draw for draw."""
    return int(np.random.SeedSequence([seed, 1]).generate_state(1)[0] >> 1)


def judge(model: TracedModel, fast: Answer, reference: Answer, labels: Labels) -> Report:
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
    judged = Side(fast.convergence, fast.doubts, fast_data)
    exact = Side(reference.convergence, tuple(notes), mcmc_data)
    return verdict_on(table, checks, judged, exact, is_separable)


def verdict_on(
    table: pd.DataFrame,
    checks: list[Check],
    fast: Side,
    reference: Side,
    is_separable: bool,
    suits_ep: bool = True,
) -> Report:
    method = fast.convergence.method
    # An exact sampler's doubts are about the model, which is not what is judged here.
    is_in_doubt = fast.notes and method != "gibbs"
    verdicts = {check.verdict for check in checks} | ({"warn"} if is_in_doubt else set())
    verdict: Verdict = "fail" if "fail" in verdicts else "warn" if "warn" in verdicts else "pass"
    notes = [str(note) for note in (*reference.notes, *fast.notes)]
    if method == reference.convergence.method == "gibbs":
        notes.append("Both are runs of one sampler, so this checks that its chains have mixed.")
    remedies = _advice(method, checks, is_separable, suits_ep)
    advice = [] if verdict == "pass" else remedies
    if not reference.convergence.converged:
        verdict, advice = "inconclusive", [_SEPARABLE] * is_separable + list(_HELP_MIXING)
        notes.append("The chains have not mixed, so the figures above judge nothing.")
    if not fast.convergence.converged:
        verdict, advice = "fail", remedies
        notes.append(f"{method.upper()} did not converge.")
    frame = pd.DataFrame(checks).set_index("name").assign(verdict=[c.verdict for c in checks])
    return Report(
        verdict,
        method,
        table,
        frame,
        tuple(notes),
        tuple(advice),
        fast.data,
        reference.data,
        reference=reference.convergence.method,
    )


def judge_nothing(model: TracedModel, reason: str, reference: Answer, labels: Labels) -> Report:
    """The report on a model that only MCMC solves."""
    notes = (f"There is no fast answer to check. {reason}", f"MCMC: {reference.description}.")
    advice = (
        ("The chains have mixed, so use report.mcmc.",)
        if reference.convergence.converged
        else _HELP_MIXING
    )
    data = to_arviz(model, reference, labels)
    return Report("inconclusive", "mcmc", pd.DataFrame(), pd.DataFrame(), notes, advice, None, data)


def _advice(method: str, checks: list[Check], is_separable: bool, suits_ep: bool) -> list[str]:
    advice = [_SEPARABLE] * is_separable
    if method == "gamp" and suits_ep:
        advice.append(
            f"Use EP, with {option('engine', 'ep')}. GAMP assumes nearly independent "
            "columns, and its error bars are too narrow when they are correlated."
        )
    elif method == "ep" and not is_separable:
        advice.append(
            "Merge or drop nearly duplicate columns. EP has one mode, and features that can stand "
            "in for each other give the posterior several."
        )
    if "predict" in checks[-1].name and checks[-1].verdict == "pass":
        advice.append("If you need only predictions, they agree with MCMC's as they are.")
    if method == "gibbs":
        return [*advice, f"Sample for longer, with {phrase('a smaller tol')}."]
    exact = f"Use the exact sampler, with {option('engine', 'gibbs')}, or MCMC."
    return [*advice, f"{exact} The reference's draws are in report.mcmc."]
