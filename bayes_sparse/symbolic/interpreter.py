"""The one compiled routine that runs every `Program`, so that a new model compiles nothing.

Each instruction is a loop over lanes.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from bayes_sparse._runtime import elementary
from bayes_sparse._runtime.jit import c_function

INSTRUCTIONS = (
    *("add", "sub", "mul", "div", "where", "neg", "abs", "max", "min", "lt", "le", "eq", "sqrt"),
    *("exp", "log", "log1p", "expm1", "erfcx", "lgamma", "digamma", "trigamma"),
    *("pow", "floor", "sin", "atan", "tanh", "erf"),
)
(ADD, SUB, MUL, DIV, WHERE, NEG, ABS, MAX, MIN, LT, LE, EQ, SQRT) = range(13)
(EXP, LOG, LOG1P, EXPM1, ERFCX, LGAMMA, DIGAMMA, TRIGAMMA) = range(13, 21)
(POW, FLOOR, SIN, ATAN, TANH, ERF) = range(21, 27)

_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_intrinsic: Any = intrinsic


@_intrinsic
def run(_: Any, address: Any, code: Any, registers: Any, count: Any) -> Any:
    """run(address(), program.code, registers, count), inside a kernel: the first `count` lanes.

    `code` may be a slice of whole rows. `registers` is C-contiguous, (registers, lanes).
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        steps, table = (
            context.make_array(signature.args[k])(context, builder, values[k]) for k in (1, 2)
        )
        length = cgutils.unpack_tuple(builder, steps.shape)[0]
        width = cgutils.unpack_tuple(builder, table.shape)[1]
        arguments = [steps.data, length, table.data, width, values[3]]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)
        return context.get_dummy_value()

    return numba.void(numba.int64, code, registers, numba.int64), generate


def address() -> int:
    """Where the interpreter lies in this process."""
    return _compiled().address


@cache
def _compiled() -> Any:
    whole, pointer = numba.int64, numba.types.CPointer
    signature = numba.void(pointer(whole), whole, pointer(numba.float64), whole, whole)
    return c_function(_interpret, signature, **_OPTIONS)


def _interpret(code: Any, length: int, v: Any, width: int, count: int) -> None:
    """An instruction is (operation, result, three operands). erfcx and lgamma take x ≥ 0."""
    for step in range(0, 5 * length, 5):
        operation, out = code[step], code[step + 1] * width
        a, b, c = code[step + 2] * width, code[step + 3] * width, code[step + 4] * width
        if operation == ADD:
            for i in range(count):
                v[out + i] = v[a + i] + v[b + i]
        elif operation == SUB:
            for i in range(count):
                v[out + i] = v[a + i] - v[b + i]
        elif operation == MUL:
            for i in range(count):
                v[out + i] = v[a + i] * v[b + i]
        elif operation == DIV:
            for i in range(count):
                v[out + i] = v[a + i] / v[b + i]
        elif operation == WHERE:
            for i in range(count):
                x, y = v[b + i], v[c + i]
                v[out + i] = x if v[a + i] != 0 else y
        elif operation == NEG:
            for i in range(count):
                v[out + i] = -v[a + i]
        elif operation == ABS:
            for i in range(count):
                v[out + i] = abs(v[a + i])
        elif operation == MAX:
            for i in range(count):
                x, y = v[a + i], v[b + i]
                v[out + i] = x if (x > y) | (x != x) else y
        elif operation == MIN:
            for i in range(count):
                x, y = v[a + i], v[b + i]
                v[out + i] = x if (x < y) | (x != x) else y
        elif operation == LT:
            for i in range(count):
                v[out + i] = 1.0 if v[a + i] < v[b + i] else 0.0
        elif operation == LE:
            for i in range(count):
                v[out + i] = 1.0 if v[a + i] <= v[b + i] else 0.0
        elif operation == EQ:
            for i in range(count):
                v[out + i] = 1.0 if v[a + i] == v[b + i] else 0.0
        elif operation == SQRT:
            for i in range(count):
                v[out + i] = math.sqrt(v[a + i])
        elif operation == EXP:
            for i in range(count):
                v[out + i] = elementary.exp(v[a + i])
        elif operation == LOG:
            for i in range(count):
                v[out + i] = elementary.log(v[a + i])
        elif operation == LOG1P:
            for i in range(count):
                v[out + i] = elementary.log1p(v[a + i])
        elif operation == EXPM1:
            for i in range(count):
                v[out + i] = elementary.expm1(v[a + i])
        elif operation == ERFCX:
            for i in range(count):
                v[out + i] = elementary.erfcx(v[a + i])
        elif operation == LGAMMA:
            for i in range(count):
                v[out + i] = elementary.lgamma(v[a + i])
        elif operation == DIGAMMA:
            for i in range(count):
                v[out + i] = elementary.digamma(v[a + i])
        elif operation == TRIGAMMA:
            for i in range(count):
                v[out + i] = elementary.trigamma(v[a + i])
        else:
            for i in range(count):
                x = v[a + i]
                if operation == POW:
                    v[out + i] = x ** v[b + i]
                elif operation == FLOOR:
                    v[out + i] = np.floor(x)
                elif operation == SIN:
                    v[out + i] = math.sin(x)
                elif operation == ATAN:
                    v[out + i] = math.atan(x)
                else:
                    v[out + i] = math.tanh(x) if operation == TANH else math.erf(x)
