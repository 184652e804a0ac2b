"""Short vectors that stay in registers, for numba kernels.

Numba's own vectoriser pays a set-up cost at every loop, which dominates when a loop has 10 to 40
entries. These are LLVM's generic vectors, so they compile for any processor. Nothing here checks
bounds: arrays must be C-contiguous and padded to a whole number of vectors. After editing this
file, clear numba's cache: it does not notice.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from bayes_sparse._runtime.arrays import Array

_intrinsic: Any = intrinsic  # Its type hints do not know that callers omit the first argument.


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + n_bytes].view(dtype).reshape(shape)


class Lanes(types.Type):
    """`width` floats of one type. `+`, `-` and `*` act on each lane, with a vector or a scalar."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    vector = context.get_value_type(lanes)
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _broadcast(builder: Any, value: Any, width: int) -> Any:
    empty = ir.VectorType(value.type, width)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), width)(None))


def _call(builder: Any, name: str, lanes: Lanes, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{lanes.width}f{lanes.dtype.bitwidth}"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, fastmath=("reassoc", "nnan", "nsz"))


@_intrinsic(prefer_literal=True)
def load(_: Any, array: Any, start: Any, width: Any) -> Any:
    """`array.flat[start : start + width]`, for a constant width."""
    lanes = Lanes(array.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes), align=4)

    return lanes(array, types.intp, width), generate


@_intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Write a vector at `array.flat[start]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, lanes)
        builder.store(arguments[2], address, align=4)

    return types.void(array, types.intp, Lanes(array.dtype, lanes.width)), generate


@_intrinsic
def magnitude(_: Any, lanes: Any) -> Any:
    """The absolute value of each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "fabs", lanes, arguments[0].type, arguments[0])

    return lanes(lanes), generate


@_intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = arguments[0].type.element
        return _call(builder, "vector.reduce.fadd", lanes, element, element(0), arguments[0])

    return lanes.dtype(lanes), generate


@_intrinsic
def largest(_: Any, lanes: Any) -> Any:
    """The largest lane's value and position. The position is in range even if a lane is NaN."""
    result = types.Tuple((lanes.dtype, types.intp))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector,) = arguments
        value = _call(builder, "vector.reduce.fmax", lanes, vector.type.element, vector)
        equal = builder.fcmp_ordered("==", vector, _broadcast(builder, value, lanes.width))
        bits = ir.IntType(lanes.width)
        mask = builder.or_(builder.bitcast(equal, bits), bits(1 << (lanes.width - 1)))
        first = builder.cttz(mask, cgutils.true_bit)
        position = builder.zext(first, context.get_value_type(types.intp))
        return context.make_tuple(builder, result, (value, position))

    return result(lanes), generate


def _define(operation: Any, instruction: str) -> None:
    @_intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first, second = arguments
            if right != left:
                second = _broadcast(builder, second, left.width)
            return getattr(builder, instruction)(first, second, flags=("contract",))

        return left(left, left if right == left else left.dtype), generate

    def implementation(left: Any, right: Any) -> Any:
        return apply(left, right)

    @overload(operation)
    def _(left: Any, right: Any) -> Any:
        return implementation if isinstance(left, Lanes) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
