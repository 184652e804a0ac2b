"""The one compiled routine that runs every `Program`, so that a new model compiles nothing.

Each instruction is a loop over lanes.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np

from bayes_sparse._runtime import elementary
from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import c_function, routine
from bayes_sparse._runtime.structs import call_at

INSTRUCTIONS = (
    *("add", "sub", "mul", "div", "where", "neg", "abs", "max", "min", "lt", "le", "eq", "sqrt"),
    *("exp", "log", "log1p", "expm1", "erfcx", "lgamma", "digamma", "trigamma"),
    *("pow", "floor", "sin", "atan", "tanh", "erf"),
)
(ADD, SUB, MUL, DIV, WHERE, NEG, ABS, MAX, MIN, LT, LE, EQ, SQRT) = range(13)
(EXP, LOG, LOG1P, EXPM1, ERFCX, LGAMMA, DIGAMMA, TRIGAMMA) = range(13, 21)
(POW, FLOOR, SIN, ATAN, TANH, ERF) = range(21, 27)

_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}


@routine
def run(address: int, code: Array, registers: Array, count: int) -> None:
    """Run code in the first `count` lanes of its C-contiguous registers, (registers, lanes)."""
    call_at(address, code, len(code), registers, registers.shape[1], count)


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
