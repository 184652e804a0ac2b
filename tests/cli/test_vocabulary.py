"""One doubt, in Python's words and in the shell's."""

import pytest

from bayes_sparse._runtime.wording import Doubt, speaking
from bayes_sparse.cli.vocabulary import SHELL


@pytest.mark.parametrize(
    ("template", "python", "shell"),
    [
        ("{engine:gibbs}", "engine='gibbs'", "--engine gibbs"),
        ("{smooth:option}", "smooth=['a', 'b c']", "--smooth a --smooth 'b c'"),
        ("{standardize:option}", "standardize=False", "--set standardize=False"),
        ("{max_iter}", "max_iter", "max_iter (--set max_iter=VALUE)"),
        ("{max_time}", "max_time", "--max-time"),
        ("{phrase:drop it from X}", "drop it from X", "name it in --ignore"),
    ],
)
def test_advice_names_flags(template, python, shell):
    doubt = Doubt("test", "", f"Try {template}.", {"smooth": ["a", "b c"], "standardize": False})
    assert str(doubt) == f"Try {python}."
    with speaking(SHELL):
        assert str(doubt) == f"Try {shell}."
