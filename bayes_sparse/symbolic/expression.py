"""Symbolic scalars: the formulas that a `Program` is made from, and their derivatives."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from scipy import special

from bayes_sparse._runtime.arrays import Array

Scalar: TypeAlias = "Expression | float"

# Every operation, with what it means. A comparison gives 1 or 0.
OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.true_divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "where": np.where,
    "stop": np.positive,  # Its operand, but with no derivative.
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "atan": np.arctan,
    "tanh": np.tanh,
    "erf": special.erf,
    "erfc": special.erfc,
    "erfcx": special.erfcx,
    "log_ndtr": special.log_ndtr,
    "mills": lambda x: math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2)),  # φ(x) / Φ(x)
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0.0, x),
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "trigamma": lambda x: special.zeta(2, x),
}


class Expression:
    """An operation on numbers and other expressions, or with no operands a variable."""

    __slots__ = ("operands", "operation")
    __array_ufunc__ = None  # So that `numpy_scalar * expression` comes here.

    def __init__(self, operation: str = "variable", operands: tuple[Scalar, ...] = ()) -> None:
        self.operation, self.operands = operation, operands

    def __bool__(self) -> bool:
        raise TypeError("A symbolic value is neither true nor false. Use where(condition, a, b).")

    def __add__(self, other: Scalar) -> Scalar:
        return apply("add", self, other)

    def __sub__(self, other: Scalar) -> Scalar:
        return apply("sub", self, other)

    def __rsub__(self, other: Scalar) -> Scalar:
        return apply("sub", other, self)

    def __mul__(self, other: Scalar) -> Scalar:
        return apply("mul", self, other)

    def __truediv__(self, other: Scalar) -> Scalar:
        return apply("div", self, other)

    def __rtruediv__(self, other: Scalar) -> Scalar:
        return apply("div", other, self)

    def __pow__(self, other: Scalar) -> Scalar:
        return apply("pow", self, other)

    def __rpow__(self, other: Scalar) -> Scalar:
        return apply("pow", other, self)

    def __neg__(self) -> Scalar:
        return apply("neg", self)

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __lt__(self, other: Scalar) -> Scalar:
        return apply("lt", self, other)

    def __le__(self, other: Scalar) -> Scalar:
        return apply("le", self, other)

    def __gt__(self, other: Scalar) -> Scalar:
        return apply("lt", other, self)

    def __ge__(self, other: Scalar) -> Scalar:
        return apply("le", other, self)

    __radd__, __rmul__ = __add__, __mul__


def apply(operation: str, *operands: Scalar) -> Scalar:
    """The operation's result, simplified where that is exact or avoids an overflow."""
    if not any(isinstance(x, Expression) for x in operands):
        with np.errstate(all="ignore"):
            return float(OPERATIONS[operation](*np.array(operands, dtype=float)))
    operands = tuple(x if isinstance(x, Expression) else float(x) for x in operands)
    simpler = _simplified(operation, *operands)
    return Expression(operation, operands) if simpler is None else simpler


def _simplified(
    operation: str, a: Scalar, b: Scalar = math.nan, c: Scalar = 0.0
) -> "Scalar | None":
    match operation, a, b:
        case ("add", 0, x) | ("add" | "sub", x, 0) | ("mul", 1, x) | ("mul" | "div" | "pow", x, 1):
            return x
        case ("sub", 0, x) | ("mul", -1, x) | ("mul" | "div", x, -1):
            return -x
        case ("mul" | "div", 0, _) | ("mul", _, 0):
            return 0.0
        case "div", _, float(number) if number:
            return a * (1 / number)
        case "pow", _, 0:
            return 1.0
        case "pow", _, 0.5:
            return sqrt(a)
        case "pow", _, 2 | 3 | 4:
            return a * a ** (b - 1)
        case "pow", _, -0.5 | -1 | -2 | -3:
            return 1 / a**-b
        case "where", float(condition), _:
            return b if condition else c
        case "where", _, _ if b is c or (isinstance(b, float) and b == c):
            return b
        case ("neg", Expression(operation="neg"), _) | ("log", Expression(operation="exp"), _):
            return a.operands[0]  # type: ignore[union-attr]
        case "log", Expression(operation="mul" | "div", operands=(x, y)), _ if "exp" in (
            getattr(each, "operation", "") for each in (x, y)
        ):
            return log(x) + log(y) if a.operation == "mul" else log(x) - log(y)
        case "add" | "sub", _, Expression(operation="neg", operands=(x,)):
            return a - x if operation == "add" else a + x
    return None


def _unary(operation: str) -> Callable[[Scalar], Scalar]:
    return lambda x: apply(operation, x)


exp, expm1, log, log1p, sqrt = map(_unary, ("exp", "expm1", "log", "log1p", "sqrt"))
sigmoid, softplus, lgamma, log_ndtr = map(_unary, ("sigmoid", "softplus", "lgamma", "log_ndtr"))


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return apply("max", a, b)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return apply("min", a, b)


def where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return apply("where", condition, a, b)


def in_order(outputs: Iterable[Scalar]) -> Iterator[Expression]:
    """Each expression that the outputs need, once, after its operands."""
    seen: set[Expression] = set()
    stack = [(x, False) for x in reversed(list(outputs))]
    while stack:
        node, is_ready = stack.pop()
        if not isinstance(node, Expression):
            continue
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((x, False) for x in reversed(node.operands))


def variables(outputs: Iterable[Scalar]) -> list[Expression]:
    return [node for node in in_order(outputs) if not node.operands]


def depends(outputs: Iterable[Scalar], on: Iterable[Expression]) -> bool:
    return not set(on).isdisjoint(variables(outputs))


def made_of(outputs: Sequence[Scalar], inputs: Iterable[Expression]) -> list[Expression]:
    """The largest parts of the outputs that depend on these inputs alone."""
    inside, nodes = set(inputs), list(in_order(outputs))
    for node in nodes:
        symbols = [x for x in node.operands if isinstance(x, Expression)]
        if symbols and inside.issuperset(symbols):
            inside.add(node)
    used = [*outputs, *(x for node in nodes if node not in inside for x in node.operands)]
    return list(dict.fromkeys(x for x in used if isinstance(x, Expression) and x in inside))


def substitute(
    outputs: Sequence[Scalar],
    values: Mapping[Expression, Scalar],
    build: Callable[..., Scalar] = apply,
) -> list[Scalar]:
    """The outputs with some expressions replaced, and every operation made again by `build`."""
    new: dict[Scalar, Scalar] = dict(values.items())
    for node in in_order(outputs):
        if node.operands and node not in new:
            new[node] = build(node.operation, *(new.get(x, x) for x in node.operands))
    return [new.get(x, x) for x in outputs]


def evaluate(outputs: Sequence[Scalar], values: Mapping[Expression, Array | float]) -> list[Array]:
    """The outputs in NumPy, at values of the variables that broadcast together."""
    known: dict[Scalar, Array | float] = dict(values.items())
    with np.errstate(all="ignore"):
        for node in in_order(outputs):
            if node.operands:
                operands = (known[x] if isinstance(x, Expression) else x for x in node.operands)
                known[node] = np.asarray(OPERATIONS[node.operation](*operands), dtype=float)
    return [np.asarray(known[x] if isinstance(x, Expression) else x, float) for x in outputs]


def gradient(output: Scalar, inputs: Sequence[Expression]) -> list[Scalar]:
    """The derivatives of `output`, by reverse accumulation."""
    moving: dict[Scalar, None] = dict.fromkeys(inputs)
    path = []
    for node in in_order([output]):
        if node not in moving and any(x in moving for x in node.operands):
            moving[node] = None
            path.append(node)
    slopes: dict[Scalar, Scalar] = {output: 1.0} if output in moving else {}
    for node in reversed(path):
        if isinstance(slope := slopes.get(node, 0.0), Expression) or slope:
            for k, x in enumerate(node.operands):
                if x in moving:
                    slopes[x] = slopes.get(x, 0.0) + _pull_back(node, k, slope)
    return [slopes.get(x, 0.0) for x in inputs]


def _pull_back(y: Expression, k: int, slope: Scalar) -> Scalar:
    """`slope` times the derivative of y in its operand k."""
    a, b = y.operands[0], y.operands[-1]
    match y.operation:
        case "add":
            return slope
        case "sub":
            return -slope if k else slope
        case "mul":
            return slope * y.operands[1 - k]
        case "div":
            return -(slope / b * y) if k else slope / b
        case "pow":
            return slope * (where(apply("eq", a, 0), 0, y * log(a)) if k else b * a ** (b - 1))
        case "where":
            return where(a, slope * (k == 1), slope * (k == 2))
        case "max" | "min":
            # At a tie x counts as just above a constant, as in abs, so smooth sums stay smooth.
            is_above = a >= b if isinstance(a, Expression) else a > b
            takes_above = (y.operation == "max") == (k == 0)
            return where(is_above, slope * takes_above, slope * (not takes_above))
        case "abs":
            return where(a >= 0, slope, -slope)
        case "lt" | "le" | "eq" | "floor" | "stop":
            return 0.0
        case "log":
            return slope / a
        case "log1p":
            return slope / (1 + a)
    return slope * _DERIVATIVES[y.operation](a, y)


_ERF_SLOPE = 2 / math.sqrt(math.pi)
_DERIVATIVES: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "neg": lambda x, y: -1.0,
    "sqrt": lambda x, y: 0.5 / y,
    "exp": lambda x, y: y,
    "expm1": lambda x, y: exp(x),
    "sin": lambda x, y: apply("sin", x + math.pi / 2),
    "atan": lambda x, y: 1 / (1 + x * x),
    "tanh": lambda x, y: 1 - y * y,
    "erf": lambda x, y: _ERF_SLOPE * exp(-(x * x)),
    "erfc": lambda x, y: -_ERF_SLOPE * exp(-(x * x)),
    "erfcx": lambda x, y: 2 * x * y - _ERF_SLOPE,
    "log_ndtr": lambda x, y: apply("mills", x),
    "mills": lambda x, y: -(y * (x + y)),
    "sigmoid": lambda x, y: y * sigmoid(-x),
    "softplus": lambda x, y: sigmoid(x),
    "lgamma": lambda x, y: apply("digamma", x),
    "digamma": lambda x, y: apply("trigamma", x),
}
