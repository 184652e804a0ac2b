"""What priors and likelihoods have in common: checked parameters, some left to be learned."""

from dataclasses import dataclass, fields, replace
from enum import Enum
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.formula import Formula, is_symbolic

# A number, an array, None to have it learned, or a NumPyro distribution as its hyperprior. Inside a
# Regression, a hyperprior's place is taken by a symbol, or for a list by a tuple of symbols.
Parameter: TypeAlias = Any


class Domain(Enum):
    """The values that a parameter may take, in the words of the error message."""

    POSITIVE = "positive and finite"
    PROBABILITY = "above 0 and at most 1"
    BELOW_HALF = "at least 0 and below 0.5"
    SIMPLEX = "positive numbers that sum to 1"
    REAL = "finite"

    def holds(self, value: Array | float) -> bool:
        low, high = (value, value) if isinstance(value, float) else _range(value)
        if self is Domain.REAL:
            return bool(low > -np.inf and high < np.inf)
        if self is Domain.BELOW_HALF:
            return bool(low >= 0 and high < 0.5)
        if not (low > 0 and high < np.inf):
            return False
        if self is Domain.SIMPLEX:
            return bool(abs(np.sum(value) - 1) < 1e-6)
        return self is Domain.POSITIVE or bool(high <= 1)


def _range(values: Array) -> tuple[float, float]:
    values = np.asarray(values, float)
    return values.min(initial=np.inf), values.max(initial=-np.inf)


@dataclass(frozen=True, eq=False)
class Component:
    """A prior or a likelihood. Subclasses name their formulas and their parameters' domains."""

    domains: ClassVar[dict[str, Domain]] = {}
    # The prior deviation of a free parameter's log about its typical value, if it is not loose.
    spreads: ClassVar[dict[str, float]] = {}
    site_names: ClassVar[dict[str, str]] = {}  # For a parameter whose own name would be ambiguous.

    def __post_init__(self) -> None:
        for name, domain in self.domains.items():
            value = getattr(self, name)
            if isinstance(value, float) and domain.holds(value):  # Tuning makes thousands.
                object.__setattr__(self, name, float(value))
                continue
            if value is None or type(value).__module__.startswith(("jax", "numpyro")):
                continue
            if is_symbolic(value) or (isinstance(value, tuple) and any(map(is_symbolic, value))):
                continue
            numbers = np.asarray(value)
            if numbers.dtype.kind not in "iuf" or numbers.ndim > 1 or not domain.holds(numbers):
                raise ValueError(
                    f"{type(self).__name__}: {name} must be {domain.value}, or None to learn it; "
                    f"got {value!r}."
                )
            plain = numbers.astype(float) if numbers.ndim else float(numbers)
            object.__setattr__(self, name, plain)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and all(
            np.array_equal(getattr(self, field.name), getattr(other, field.name))
            for field in fields(self)
        )

    def __hash__(self) -> int:
        return hash(type(self))

    @property
    def free(self) -> tuple[str, ...]:
        """The names of the parameters left to be learned."""
        return tuple(name for name in self.domains if getattr(self, name) is None)

    @property
    def stated(self) -> tuple[str, ...]:
        """The names of the parameters that have a NumPyro distribution as their hyperprior."""
        return tuple(name for name in self.domains if hasattr(getattr(self, name), "log_prob"))

    @property
    def symbolic(self) -> tuple[str, ...]:
        """The names of the parameters that are formulas in a Regression's hyperparameters."""
        values = {name: getattr(self, name) for name in self.domains}
        return tuple(name for name, x in values.items() if isinstance(x, tuple) or is_symbolic(x))

    def learned(self, fitted: Self) -> Self:
        """A copy whose free and stated parameters have the values of `fitted`."""
        return replace(self, **{name: getattr(fitted, name) for name in self.free + self.stated})

    def require_fixed(self) -> None:
        if self.free:
            name = type(self).__name__
            raise ValueError(
                f"{name} needs a value for {' and '.join(self.free)} here, since only an "
                f"estimator's fit learns it. Write {name}({self.free[0]}=...)."
            )

    def fill(self, **values: Parameter) -> Self:
        """A copy whose free parameters take `values`. Fixed ones keep theirs."""
        return replace(self, **{name: values[name] for name in self.free if name in values})

    def theta(self) -> Array:
        """The numbers that the formulas read: shape (P,), or (P, N) if they vary by weight."""
        values = [getattr(self, name) for name in self.domains]
        if all(type(value) is float for value in values):
            return np.array(values)
        self.require_fixed()
        return np.array(np.broadcast_arrays(*(np.asarray(value, float) for value in values)))

    def sum_product(self) -> Formula:
        """The formula for posterior moments."""
        raise NotImplementedError

    def max_sum(self) -> Formula:
        """The formula for the proximal map."""
        raise NotImplementedError
