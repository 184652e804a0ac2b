"""Options and arguments as the shell spells them."""

import re
import shlex

from bayes_sparse._runtime.wording import Vocabulary
from bayes_sparse.cli.arguments import SETTINGS

_FLAGS = {
    **{name: f"--{name.replace('_', '-')}" for name in SETTINGS},
    **{name: f"--{name}" for name in ("smooth", "reference", "positive", "groups", "offset")},
    "max_time": "--max-time",
    "sample_weight": "--weights",
}
_PHRASES = {
    "Add to the estimator": "Pass",
    "Take the column out of X, and pass it to fit as groups=": "Name the column in --groups",
    'make it the column "strata" of y': "name it in --strata",
    "Pass strata, from": "Name their column with --strata. The model has",
    "Use GAMPSurvival for it": "Pass --time and --event",
    "drop it from X": "name it in --ignore",
    "which summary() gives": "which select gives without --ratios",
    "pass sums to fit_statistics": "give a file of sums",
    "of X": "of the data",
}


class ShellVocabulary(Vocabulary):
    def option(self, name: str, value: object = None) -> str:
        if name not in _FLAGS:
            return f"{name} (--set {name}=VALUE)" if value is None else f"--set {name}={value}"
        if value is None:
            return _FLAGS[name]
        values = value if isinstance(value, list | tuple) else [value]
        return " ".join(f"{_FLAGS[name]} {shlex.quote(str(each))}" for each in values)

    def phrase(self, text: str) -> str:
        return _PHRASES.get(text, text)

    def row(self, index: int, argument: str) -> str:
        return f"sample {index + 1}"


SHELL = ShellVocabulary()
_OPTIONS = "|".join([*SETTINGS, "smooth", "backend", "standardize"])
_SPELLED_OUT = re.compile(rf"""(?<= )(?<!--set )({_OPTIONS})=['"]?([\w-]+)['"]?""")
_REWRITES = (
    (r"\bof X\b", "of the data"),
    (r"\bsample_weight\b", "--weights"),
    (r"Use GAMPSurvival for it", "Pass --time and --event"),
    (r"\(method='ep', or engine='ep' in an estimator\)", "(--engine ep)"),
    (r"(?:(?<=exact sampler, )|(?<=Use ))'gibbs'", "--engine gibbs"),
    (r"with more draws in infer, or .* an estimator", "with a smaller tol (--set tol=VALUE)"),
)


def for_the_shell(message: str) -> str:
    """For a message that spells out Python's words, and does not ask the vocabulary."""
    for pattern, replacement in _REWRITES:
        message = re.sub(pattern, replacement, message)
    return _SPELLED_OUT.sub(lambda match: SHELL.option(*match.groups()), message)
