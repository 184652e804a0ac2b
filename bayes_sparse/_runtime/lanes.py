"""Short vectors that stay in registers, for numba kernels.

Numba's own vectoriser pays a set-up cost at every loop, which dominates when a loop has 10 to 40
entries. These are LLVM's generic vectors, so they compile for any processor. Nothing here checks
bounds: arrays must be C-contiguous and padded to a whole number of vectors.
"""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder
from llvmlite.ir import Value
from numba import types
from numba.extending import models, overload, register_model

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.numba_internals import cgutils, intrinsic
from bayes_sparse._runtime.structs import address_in

Context: TypeAlias = Any
Signature: TypeAlias = Any
Values: TypeAlias = Sequence[Value]
Lowering: TypeAlias = tuple[Signature, Callable[..., Value | None]]


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 64, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % 64
    return memory[start : start + n_bytes].view(dtype).reshape(shape)


class Vector(types.Type):
    """`width` floats of one type. `+`, `-` and `*` act on each lane, with a vector or a scalar."""

    def __init__(self, dtype: types.Type, width: int) -> None:
        assert isinstance(dtype, types.Float)
        self.dtype, self.width, self.bits = dtype, width, dtype.bitwidth
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Vector) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _address(
    context: Context, builder: Builder, signature: Signature, args: Values, lanes: Vector
) -> Value:
    data = address_in(context, builder, signature.args[0], args[0])
    vector = context.get_value_type(lanes)
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


def _broadcast(builder: Builder, value: Value, width: int) -> Value:
    empty = ir.VectorType(value.type, width)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), width)(None))


def _call(builder: Builder, name: str, lanes: Vector, returns: ir.Type, *args: Value) -> Value:
    kind = ir.FunctionType(returns, [argument.type for argument in args])
    name = f"llvm.{name}.v{lanes.width}f{lanes.bits}"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, args, fastmath=("reassoc", "nnan", "nsz"))


def _masked(
    builder: Builder,
    name: str,
    lanes: Vector,
    count: Value,
    returns: ir.Type,
    before: Values,
    after: Values = (),
) -> Value:
    counts = _broadcast(builder, count, lanes.width)
    mask = builder.icmp_signed("<", counts.type(list(range(lanes.width))), counts)
    args = [*before, ir.IntType(32)(4), mask, *after]
    kind = ir.FunctionType(returns, [argument.type for argument in args])
    name = f"llvm.masked.{name}.v{lanes.width}f{lanes.bits}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic(prefer_literal=True)
def load(
    _: object, array: types.Array, start: types.Integer, width: types.IntegerLiteral
) -> Lowering:
    """`array.flat[start : start + width]`, for a constant width."""
    lanes = Vector(array.dtype, width.literal_value)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.load(_address(context, builder, signature, args, lanes), align=4)

    return lanes(array, types.intp, width), emit


@intrinsic(prefer_literal=True)
def load_first(
    _: object,
    array: types.Array,
    start: types.Integer,
    count: types.Integer,
    width: types.IntegerLiteral,
) -> Lowering:
    """As `load`, but only `count` entries are read, and the other lanes are 0."""
    lanes = Vector(array.dtype, width.literal_value)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        address = _address(context, builder, signature, args, lanes)
        zeros = context.get_value_type(lanes)(None)
        return _masked(builder, "load", lanes, args[2], zeros.type, [address], [zeros])

    return lanes(array, types.intp, types.intp, width), emit


@intrinsic
def store(_: object, array: types.Array, start: types.Integer, lanes: Vector) -> Lowering:
    """Write a vector at `array.flat[start]`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        address = _address(context, builder, signature, args, lanes)
        builder.store(args[2], address, align=4)

    return types.void(array, types.intp, Vector(array.dtype, lanes.width)), emit


@intrinsic
def store_first(
    _: object, array: types.Array, start: types.Integer, count: types.Integer, lanes: Vector
) -> Lowering:
    """As `store`, but only `count` entries are written."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        address = _address(context, builder, signature, args, lanes)
        _masked(builder, "store", lanes, args[2], ir.VoidType(), [args[3], address])

    return types.void(array, types.intp, types.intp, lanes), emit


@intrinsic
def prefetch(_: object, array: types.Array, start: types.Integer) -> Lowering:
    """Start to bring `array.flat[start]` into the cache."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        data = address_in(context, builder, signature.args[0], args[0])
        to_read_soon = [builder.gep(data, [args[1]]), *map(ir.IntType(32), (0, 3, 1))]
        to_read_soon[0] = builder.bitcast(to_read_soon[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in to_read_soon])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, to_read_soon)

    return types.void(array, types.intp), emit


@intrinsic
def lane(_: object, lanes: Vector, position: types.Integer) -> Lowering:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.extract_element(*args)

    return lanes.dtype(lanes, types.intp), emit


@intrinsic
def magnitude(_: object, lanes: Vector) -> Lowering:
    """The absolute value of each lane."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return _call(builder, "fabs", lanes, args[0].type, args[0])

    return lanes(lanes), emit


@intrinsic
def folded(_: object, lanes: Vector) -> Lowering:
    """The sum of each run of eight lanes, lane by lane."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        runs = np.arange(lanes.width).reshape(-1, 8).tolist()
        masks = map(ir.VectorType(ir.IntType(32), 8), runs)
        return reduce(builder.fadd, (builder.shuffle_vector(args[0], args[0], m) for m in masks))

    return Vector(lanes.dtype, 8)(lanes), emit


@intrinsic
def total(_: object, lanes: Vector) -> Lowering:
    """The sum of the lanes."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        element = args[0].type.element
        return _call(builder, "vector.reduce.fadd", lanes, element, element(-0.0), args[0])

    return lanes.dtype(lanes), emit


@intrinsic
def largest(_: object, lanes: Vector) -> Lowering:
    """The largest lane's value and position. The position is in range even if a lane is NaN."""
    result = types.Tuple((lanes.dtype, types.intp))

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        (vector,) = args
        value = _call(builder, "vector.reduce.fmax", lanes, vector.type.element, vector)
        equal = builder.fcmp_ordered("==", vector, _broadcast(builder, value, lanes.width))
        bits = ir.IntType(lanes.width)
        mask = builder.or_(builder.bitcast(equal, bits), bits(1 << (lanes.width - 1)))
        first = builder.cttz(mask, cgutils.true_bit)
        position = builder.zext(first, context.get_value_type(types.intp))
        return context.make_tuple(builder, result, (value, position))

    return result(lanes), emit


@intrinsic
def non_zero(_: object, lanes: Vector) -> Lowering:
    """A bit for each of 64 lanes, set if the lane is not zero."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        differs = builder.fcmp_unordered("!=", args[0], args[0].type(None))
        return builder.bitcast(differs, ir.IntType(64))

    return types.int64(lanes), emit


@intrinsic
def lowest_bit(_: object, mask: types.Integer) -> Lowering:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


def _define(operation: Callable[..., object], instruction: str) -> None:
    @intrinsic
    def apply(_: object, left: Vector, right: types.Type) -> Lowering:
        def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            first, second = args
            if right != left:
                second = _broadcast(builder, second, left.width)
            return getattr(builder, instruction)(first, second, flags=("contract",))

        return left(left, left if right == left else left.dtype), emit

    def implementation(left: Vector, right: types.Type) -> object:
        return apply(left, right)

    @overload(operation)
    def _(left: Vector, right: types.Type) -> object:
        return implementation if isinstance(left, Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
