"""Options and arguments as the shell spells them."""

import shlex

from bayes_sparse._runtime.wording import Vocabulary
from bayes_sparse.cli.arguments import SETTINGS

_FLAGS = {
    **{name: f"--{name.replace('_', '-')}" for name in SETTINGS},
    **{
        name: f"--{name}"
        for name in (
            "smooth",
            "reference",
            "positive",
            "groups",
            "offset",
            "n",
            "kinship",
            "slopes",
            "interactions",
        )
    },
    "prior_weights": "--prior-weights",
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
    "a smaller tol": "a smaller tol (--set tol=VALUE)",
    "make y an ordered Categorical": "pass --order LOW,...,HIGH",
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
