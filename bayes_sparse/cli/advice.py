"""Advice that was written for Python, in the words of the shell."""

import re

from bayes_sparse.cli.arguments import SETTINGS

_FLAGS = "|".join([*SETTINGS, "max_time"])
_OTHER_OPTIONS = "backend|class_weight|fit_intercept|max_iter|smooth|standardize|tol"
_VALUE = r"""['"]?([\w-]+(?:\.\d+)?)['"]?"""
_ENGINE = r"'(gamp|ep|gibbs)'"
_REWRITES = (
    (rf"\(method={_ENGINE}, or engine={_ENGINE} in an estimator\)", r"(--engine \2)"),
    (rf"(?:the engine |(?<=exact sampler, )|(?<=[Uu]se )){_ENGINE}", r"--engine \1"),
    (rf"[Cc]hoose {_ENGINE} by name", r"pass --engine \1"),
    (r"with more draws in infer, or (.*) in an estimator", r"with \1"),
    (rf"(?<= )({_FLAGS})={_VALUE}", r"--\1 \2"),
    (rf"(?<= )(?<!--set )({_OTHER_OPTIONS})={_VALUE}", r"--set \1=\2"),
    (r"(?<= )smooth=\[.*?\]", r'--set "\g<0>"'),
    (r"\b([Rr]aise|[Ll]ower|larger|smaller) (max_iter|tol)\b", r"\1 \2 (--set \2=VALUE)"),
    (r"(?:--|(?<= ))max_time\b", "--max-time"),
    (r"--n_atoms\b", "--n-atoms"),
)


def for_the_shell(message: str) -> str:
    for pattern, replacement in _REWRITES:
        message = re.sub(pattern, replacement, message)
    return message
