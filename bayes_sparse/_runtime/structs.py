"""Many arrays and numbers behind one address, for kernels that are made of many small functions.

Numba would copy a tuple of arrays at every call. In a kernel, a struct's arrays are bare pointers:
flat, with no length and no check of an index.
"""

from typing import Annotated, Any, TypeAlias, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from bayes_sparse._runtime.arrays import Array

Floats: TypeAlias = Annotated[Array, "float64"]
Ints: TypeAlias = Annotated[Array, "int64"]
Singles: TypeAlias = Annotated[Array, "float32"]
Indices: TypeAlias = Annotated[Array, "uint32"]
_intrinsic: Any = intrinsic


class _Record(types.Record):
    """A record whose fields may be pointers, which NumPy has no type for."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))


register_model(_Record)(models.RecordModel)


class Struct:
    """Subclasses annotate their fields, as `int`, `float` or one of the array types above."""

    _kinds: dict[str, Any]

    def __init_subclass__(cls) -> None:
        cls._kinds = get_type_hints(cls, include_extras=True)
        del cls._kinds["_kinds"]

    def __init__(self, **values: Any) -> None:
        cells = [(name, "f8" if kind is float else "i8") for name, kind in self._kinds.items()]
        vars(self)["_memory"] = np.zeros(1, cells)
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if (kind := self._kinds[name]) not in (int, float):
            array = vars(self)[name] = np.ascontiguousarray(value, kind.__metadata__[0])
            value = array.ctypes.data
        vars(self)["_memory"][name] = value

    def __getattr__(self, name: str) -> Any:
        return vars(self)["_memory"][name][0].item()

    def fields(self) -> dict[str, Any]:
        """Every number, and every array that has been set."""
        held = (
            name for name, kind in self._kinds.items() if kind in (int, float) or name in vars(self)
        )
        return {name: getattr(self, name) for name in held}

    @property
    def address(self) -> int:
        return vars(self)["_memory"].ctypes.data

    @classmethod
    def reader(cls) -> Any:
        """A function for kernels, from an address to the struct there."""

        def field(kind: Any) -> Any:
            if kind in (int, float):
                return numba.int64 if kind is int else numba.float64
            return types.CPointer(getattr(numba, kind.__metadata__[0]))

        fields: Any = [
            (name, {"type": field(kind), "offset": 8 * k})
            for k, (name, kind) in enumerate(cls._kinds.items())
        ]
        record = _Record(fields, 8 * len(fields), True)

        @_intrinsic
        def read(_: Any, address: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return builder.inttoptr(values[0], context.get_value_type(record))

            return record(numba.int64), generate

        return read


@_intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """at(pointer, k), in a kernel: the array from its entry k on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, numba.int64), generate


@_intrinsic
def call_at(_: Any, *kinds: Any) -> Any:
    """call_at(address, *arguments), in a kernel: call a compiled routine that returns nothing."""

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        address, *arguments = cgutils.unpack_tuple(builder, packed[0])
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
        return context.get_dummy_value()

    return numba.void(types.StarArgTuple.from_types(kinds)), generate
