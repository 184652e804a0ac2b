"""Records of arrays and numbers, for kernels that are made of many small functions.

Numba would copy a tuple of arrays at every call. In a kernel, a record's arrays are bare pointers:
flat, and with no check of an index. With BAYES_SPARSE_CHECK_BOUNDS=1 in the environment each
carries its length, and an index outside it ends the process with a message.
"""

import operator
import os
from typing import Annotated, Any, TypeAlias, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.numba_internals import cgutils, intrinsic

CHECKS_BOUNDS = os.environ.get("BAYES_SPARSE_CHECK_BOUNDS", "") not in ("", "0")

Floats: TypeAlias = Annotated[Array, "float64"]
Ints: TypeAlias = Annotated[Array, "int64"]
Singles: TypeAlias = Annotated[Array, "float32"]
Indices: TypeAlias = Annotated[Array, "uint32"]
_BARE: Any = {"_nrt": False}


class _Record(types.Record):
    """A record whose fields may be pointers and other records, which NumPy has no type for."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))


class _Span(types.Type):
    """A pointer, with the first index that is valid and the first that is not."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Span({dtype})")


@register_model(_Record)
class _RecordModel(models.RecordModel):
    """As a field of another, a record is its address and not a copy."""

    def get_data_type(self) -> Any:
        return self.get_value_type()

    def as_data(self, builder: Any, value: Any) -> Any:
        return value

    def load_from_data_pointer(self, builder: Any, pointer: Any, align: Any = None) -> Any:
        return builder.load(pointer, align=align)


@register_model(_Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: _Span) -> None:
        members = [
            ("data", types.CPointer(span.dtype)),
            ("low", types.int64),
            ("high", types.int64),
        ]
        super().__init__(manager, span, members)


class Struct:
    """Subclasses annotate their fields: `int`, `float`, an array type above, or another Struct.

    A field that is a Struct holds a reference to it.
    """

    _kinds: dict[str, Any]
    _cells: np.dtype
    _record: _Record

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        cls._kinds = {name: kind for name, kind in hints.items() if not name.startswith("_")}
        cls._cells = np.dtype([(name, *_cell(kind)) for name, kind in cls._kinds.items()])
        fields: Any = [
            (name, {"type": numba_type(kind), "offset": cls._cells.fields[name][1]})  # type: ignore[index]
            for name, kind in cls._kinds.items()
        ]
        cls._record = _Record(fields, cls._cells.itemsize, True)

    def __init__(self, **values: Any) -> None:
        vars(self)["_memory"] = np.zeros(1, self._cells)
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_struct(kind := self._kinds[name]):
            vars(self)[name], value = value, value.address
        elif kind not in (int, float):
            array = vars(self)[name] = np.ascontiguousarray(value, kind.__metadata__[0])
            start = array.__array_interface__["data"][0]
            value = (start, 0, array.size) if CHECKS_BOUNDS else start
        vars(self)["_memory"][name] = value

    def __getattr__(self, name: str) -> Any:
        if self._kinds.get(name) not in (int, float):
            raise AttributeError(name)
        return vars(self)["_memory"][name][0].item()

    def fields(self) -> dict[str, Any]:
        """Every number, and every array and record that has been set."""
        held = (
            name for name, kind in self._kinds.items() if kind in (int, float) or name in vars(self)
        )
        return {name: getattr(self, name) for name in held}

    def __reduce__(self) -> tuple[Any, ...]:
        """Addresses mean nothing in a copy, so it is built again from its fields."""
        return _rebuilt, (type(self), self.fields())

    @property
    def address(self) -> int:
        return vars(self)["_memory"].__array_interface__["data"][0]

    @classmethod
    def reader(cls) -> Any:
        """A function for kernels, from an address to the struct there."""

        @intrinsic
        def read(_: Any, address: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return builder.inttoptr(values[0], context.get_value_type(cls._record))

            return cls._record(numba.int64), generate

        return read


def _rebuilt(kind: type[Struct], fields: dict[str, Any]) -> Struct:
    return kind(**fields)


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _cell(kind: Any) -> tuple[Any, ...]:
    is_span = CHECKS_BOUNDS and hasattr(kind, "__metadata__")
    return ("i8", 3) if is_span else ("f8" if kind is float else "i8",)


def numba_type(kind: Any) -> Any:
    if kind in (int, float):
        return numba.int64 if kind is int else numba.float64
    if _is_struct(kind):
        return kind._record
    return (_Span if CHECKS_BOUNDS else types.CPointer)(getattr(numba, kind.__metadata__[0]))


@intrinsic
def at(_: Any, array: Any, offset: Any) -> Any:
    """at(array, k), in a kernel: the array from its entry k on, as a bare pointer.

    `array` is a record's, or a C-contiguous NumPy array, whose bounds are then never checked.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole, k = values
        if not isinstance(array, _Span):
            return builder.gep(address_in(context, builder, array, whole), [k])
        span = context.make_helper(builder, array, whole)
        span.data = builder.gep(span.data, [k])
        span.low, span.high = builder.sub(span.low, k), builder.sub(span.high, k)
        return span._getvalue()

    rest = array if isinstance(array, _Span) else types.CPointer(array.dtype)
    return rest(array, numba.int64), generate


def address_in(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """In an intrinsic: a pointer to the first entry of a record's array, or of NumPy's."""
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, array).data
    return builder.extract_value(array, 0) if isinstance(kind, _Span) else array


@intrinsic
def call_at(_: Any, *kinds: Any) -> Any:
    """call_at(address, *arguments), in a kernel: call a compiled routine that returns nothing.

    Records and arrays are passed by address.
    """

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        address, *arguments = (
            builder.ptrtoint(value, ir.IntType(64))
            if isinstance(kind, _Record)
            else address_in(context, builder, kind, value)
            for kind, value in zip(kinds, cgutils.unpack_tuple(builder, packed[0]), strict=True)
        )
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
        return context.get_dummy_value()

    return numba.void(types.StarArgTuple.from_types(kinds)), generate


@intrinsic
def _entry(_: Any, span: Any, index: Any) -> Any:
    """The address of an entry. An exception could not pass a routine that was called by address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        held, k = context.make_helper(builder, span, values[0]), values[1]
        below, above = (
            builder.icmp_signed("<", k, held.low),
            builder.icmp_signed(">=", k, held.high),
        )
        with cgutils.if_unlikely(builder, builder.or_(below, above)):
            cgutils.printf(builder, "Index %lld is outside [%lld, %lld).\n", k, held.low, held.high)
            for name, code in ("fflush", 0), ("exit", 1):
                kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)])
                function = cgutils.get_or_insert_function(builder.module, kind, name)
                builder.call(function, [ir.IntType(64)(code)])
        return builder.gep(held.data, [k])

    return types.CPointer(span.dtype)(span, numba.int64), generate


if CHECKS_BOUNDS:

    @overload(operator.getitem, jit_options=_BARE)
    def _get(span: Any, index: Any) -> Any:
        def load(span: Any, index: Any) -> Any:
            return _entry(span, index)[0]

        return load if isinstance(span, _Span) else None

    @overload(operator.setitem, jit_options=_BARE)
    def _set(span: Any, index: Any, value: Any) -> Any:
        def store(span: Any, index: Any, value: Any) -> Any:
            _entry(span, index)[0] = value

        return store if isinstance(span, _Span) else None
