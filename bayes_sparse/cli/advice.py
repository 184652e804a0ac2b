"""Advice that was written for Python, in the words of the shell."""

import ast
import re
import shlex
from collections.abc import Callable

from bayes_sparse.cli.arguments import SETTINGS

_FLAGS = "|".join([*SETTINGS, "max_time", "smooth"])
_OTHER_OPTIONS = "backend|class_weight|fit_intercept|max_iter|standardize|tol"
_VALUE = r"""['"]?([\w-]+(?:\.\d+)?)['"]?"""
_ENGINE = r"'(gamp|ep|gibbs)'"
_NAME = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+)"""


def _smooth_flags(found: re.Match[str]) -> str:
    return " ".join(f"--smooth {shlex.quote(str(name))}" for name in ast.literal_eval(found[1]))


_REWRITES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"Add to the estimator (?=smooth)", "Pass "),
    (rf"(?<= )smooth=(\[{_NAME}(?:, {_NAME})*\])", _smooth_flags),
    (r"(?:^|(?<=: ))(smooth|reference|positive) (?=has|names)", r"--\1 "),
    (r"\bsample_weight\b", "--weights"),
    (r"Take the column out of X, and pass it to fit as groups=", "Name the column in --groups"),
    (r'make it the column "strata" of y', "name it in --strata"),
    (r"Pass strata, from", "Name their column with --strata. The model has"),
    (r"Use GAMPSurvival for it", "Pass --time and --event"),
    (r"drop it from X", "name it in --ignore"),
    (r"(?:the likelihood |(?<=Use )(?='negative))'([\w-]+)'", r"--likelihood \1"),
    (r", which summary\(\) gives", ", which select gives without --ratios"),
    (r"pass sums to fit_statistics", "give a file of sums"),
    (r"([Rr])ow (\d+) of [Xy]\b", lambda x: f"{'S' if x[1] == 'R' else 's'}ample {int(x[2]) + 1}"),
    (r"\bof X\b", "of the data"),
    (rf"\(method={_ENGINE}, or engine={_ENGINE} in an estimator\)", r"(--engine \2)"),
    (rf"(?:the engine |(?<=exact sampler, )|(?<=[Uu]se )){_ENGINE}", r"--engine \1"),
    (rf"[Cc]hoose {_ENGINE} by name", r"pass --engine \1"),
    (r"with more draws in infer, or (.*) in an estimator", r"with \1"),
    (rf"(?<= )({_FLAGS})={_VALUE}", r"--\1 \2"),
    (rf"(?<= )(?<!--set )({_OTHER_OPTIONS})={_VALUE}", r"--set \1=\2"),
    (r"\b([Rr]aise|[Ll]ower|larger|smaller) (max_iter|tol)\b", r"\1 \2 (--set \2=VALUE)"),
    (r"(?:--|(?<= ))max_time\b", "--max-time"),
    (r"--n_atoms\b", "--n-atoms"),
)


def for_the_shell(message: str) -> str:
    for pattern, replacement in _REWRITES:
        message = re.sub(pattern, replacement, message)
    return message
