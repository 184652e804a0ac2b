"""The audit's figures, and the cases behind them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from textwrap import shorten

import numpy as np

from benchmarks.audit.scoring import BANDS, FDR, Score
from benchmarks.audit.verdict import gross_errors, is_silently_wrong


def _mean(values: Iterable[float], unit: str = "fits") -> str:
    found = list(values)
    return f"{np.mean(found):.1%} of {len(found)} {unit}" if found else "no such case"


def _bands(scores: Sequence[Score]) -> list[tuple[str, str, str]]:
    totals = np.sum([np.zeros((len(BANDS) - 1, 3)), *(s.bands for s in scores if s.bands)], 0)
    return [
        (
            f"Features with an inclusion probability of {low} to {high}",
            f"stated {stated / count:.2f}, true {true / count:.2f}, of {count:.0f}",
            "within 0.1",
        )
        for (low, high), (count, stated, true) in zip(pairwise(BANDS), totals, strict=True)
        if count
    ]


def figures(scores: Sequence[Score]) -> str:
    """A Markdown table. The false share is the mean of each fit's own, as an FDR is defined."""
    fitted = [s for s in scores if not s.error]
    quiet = [s for s in fitted if not s.warnings]
    seconds = [s.seconds for s in fitted] or [np.nan]
    predicted = [s.losses for s in fitted if not s.description.startswith("z-scores")]
    against_ridge = [losses["model"] / losses["ridge"] for losses in predicted] or [np.nan]
    engines = Counter(s.engine for s in fitted).most_common()
    precisions = [s.average_precision for s in fitted if s.average_precision is not None]
    rows = [
        ("Grossly wrong without a warning", _mean(map(is_silently_wrong, scores)), "at most 1%"),
        (
            "Grossly wrong with a warning",
            _mean(bool(gross_errors(s)) and not is_silently_wrong(s) for s in scores),
            "",
        ),
        ("Sampled to convergence", _mean(s.is_exact for s in scores), "at least 98%"),
        *_bands(fitted),
        ("Mean average precision", f"{np.mean(precisions or [np.nan]):.3f}", ""),
        (
            f"False share at `fdr={FDR}`, without a warning",
            _mean(s.n_false / max(s.n_selected, 1) for s in quiet),
            "at most 12%",
        ),
        (
            "Sets that hold a true feature, without a warning",
            _mean((k >= s.n_empty_sets for s in quiet for k in range(s.n_sets)), "sets"),
            "at least 93%",
        ),
        (
            "Coverage of 95% intervals, without a warning (small counts apart)",
            _mean(s.coverage for s in quiet if s.coverage is not None and not s.is_coarse),
            "92% to 98%",
        ),
        (
            "Nothing selected where there is no effect",
            _mean(not (s.n_selected or s.n_by_threshold) for s in fitted if not s.n_active),
            "at least 90%",
        ),
        ("Fits that warn", _mean(bool(s.warnings) for s in scores), "at most 15%"),
        (
            "Fits that warn and are not grossly wrong",
            _mean(bool(s.warnings) and not gross_errors(s) for s in scores),
            "",
        ),
        (
            "False features among all those selected, without a warning",
            _mean((k < s.n_false for s in quiet for k in range(s.n_selected)), "features"),
            "",
        ),
        (
            "Strong effects missed",
            _mean((k < s.n_missed for s in fitted for k in range(s.n_strong)), "effects"),
            "",
        ),
        ("Errors, and fits stopped at the cap", str(len(scores) - len(fitted)), ""),
        ("Median held-out loss, as a ratio to a ridge's", f"{np.nanmedian(against_ridge):.2f}", ""),
        (
            "Processor seconds: median, mean, most",
            f"{np.median(seconds):.1f}, {np.mean(seconds):.1f}, {np.max(seconds):.0f}",
            "",
        ),
        ("Engines", ", ".join(f"{name} {count}" for name, count in engines), ""),
    ]
    lines = [("Figure", "Found", "Goal"), ("---",) * 3, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def listing(scores: Sequence[Score]) -> str:
    """The cases that fail and those that warn, each with what is needed to look into it."""
    sections = {
        "Grossly wrong without a warning": [s for s in scores if is_silently_wrong(s)],
        "Warned": [s for s in scores if s.warnings and not is_silently_wrong(s)],
        "Warned only in predicting": [
            s for s in scores if s.prediction_warnings and not s.warnings
        ],
    }
    return "\n\n".join(
        "\n".join([f"{title}:", *map(described, cases)])
        for title, cases in sections.items()
        if cases
    )


def described(score: Score) -> str:
    told = [f"warns: {shorten(w, 160)}" for w in (*score.warnings, *score.prediction_warnings)]
    head = f"- case {score.number}: {score.description} [{score.engine}, {score.seconds:.1f} s]"
    return "\n    ".join([head, *gross_errors(score), *told])
