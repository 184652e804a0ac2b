"""Checks on the options that the public functions share."""

from numbers import Integral

from bayes_sparse.ppl.answer import METHODS

_LEAST = {"seed": 0, "draws": 8, "chains": 1, "warmup": 0, "simulations": 10}


def check_options(method: str = "auto", **counts: int | None) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r}.")
    for name, count in counts.items():
        if count is None and name == "draws":
            continue
        if not isinstance(count, Integral) or count < _LEAST[name]:
            raise ValueError(f"{name} must be an integer of {_LEAST[name]} or more, not {count!r}.")
