"""Doubts about a fit, and how a message names an option to whoever reads it.

One option is spelled `engine='gibbs'` for an estimator, `method='gibbs'` for `infer`, and
`--engine gibbs` in a shell. So a message never spells one out. An error calls `option` or `phrase`,
which use the vocabulary in force. A `Doubt` keeps its facts, and is worded when it is read.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from string import Formatter
from typing import Any

from bayes_sparse._runtime.errors import ApproximationWarning, warn


class Vocabulary:
    """The estimators' words. Another interface overrides those that it spells otherwise."""

    def option(self, name: str, value: object = None) -> str:
        """An option or an argument by its name in Python, with a value if one is advised."""
        return name if value is None else f"{name}={value!r}"

    def phrase(self, text: str) -> str:
        """Words that suit only Python, such as "drop it from X"."""
        return text

    def row(self, index: int, argument: str) -> str:
        return f"row {index} of {argument}"


_PYTHON = Vocabulary()
_in_force: ContextVar[Vocabulary] = ContextVar("bayes_sparse.vocabulary", default=_PYTHON)


@contextmanager
def speaking(vocabulary: Vocabulary) -> Iterator[None]:
    token = _in_force.set(vocabulary)
    try:
        yield
    finally:
        _in_force.reset(token)


def option(name: str, value: object = None) -> str:
    return _in_force.get().option(name, value)


def phrase(text: str) -> str:
    return _in_force.get().phrase(text)


def row_of(index: int, argument: str) -> str:
    return _in_force.get().row(index, argument)


@dataclass(frozen=True)
class Doubt:
    """A reason not to trust a fit: what was found, and what the user can do about it.

    `finding` and `remedy` are templates for `facts`, which hold numbers, text and lists of them.
    Users' text belongs in the facts. Other fields are spelled by the vocabulary in force:

        {max_time}            an option's name
        {engine:gibbs}        an option with this value
        {smooth:option}       an option whose value is the fact of the same name
        {phrase:drop it}      words that suit only Python
    """

    code: str
    finding: str
    remedy: str = ""
    facts: dict[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def verbatim(cls, text: str) -> "Doubt":
        """One of which only the words were kept, as in ArviZ data."""
        return cls("verbatim", "{text}", facts={"text": text})

    def __str__(self) -> str:
        return _filled(f"{self.finding} {self.remedy}".strip(), self.facts)


def _filled(template: str, facts: Mapping[str, Any]) -> str:
    # Not `str.format`, which would follow attributes in a template that came from a model file.
    parts = []
    for text, name, spec, _ in Formatter().parse(template):
        parts.append(text)
        if name is None:
            continue
        if name == "phrase":
            parts.append(phrase(spec or ""))
        elif name not in facts:
            parts.append(option(name, spec or None))
        elif spec == "option":
            parts.append(option(name, facts[name]))
        else:
            parts.append(format(facts[name], spec or ""))
    return "".join(parts)


def announce(doubts: Iterable[Doubt], converged: bool) -> None:
    """Give all of a fit's doubts as one warning."""
    if text := " ".join(map(str, doubts)):
        warn(text, ApproximationWarning if converged else _not_converged())


@cache
def _not_converged() -> type[Warning]:
    """A warning that scikit-learn's filter catches too. Made late, since that import is slow."""
    from sklearn.exceptions import ConvergenceWarning

    return type("NotConverged", (ApproximationWarning, ConvergenceWarning), {})
