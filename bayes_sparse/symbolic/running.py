"""Running a program over long vectors by the compiled interpreter, several times NumPy's speed."""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import kernel
from bayes_sparse.symbolic import interpreter
from bayes_sparse.symbolic.program import LANES, Program


def run_by_lanes(program: Program, inputs: Array) -> Array:
    """The outputs (outputs, n) for the inputs (inputs, n)."""
    inputs = np.ascontiguousarray(inputs, dtype=float)
    results, registers = np.empty((len(program.outputs), inputs.shape[1])), program.registers(LANES)
    _run(interpreter.address(), program.code, program.outputs, registers, inputs, results)
    return results


@kernel
def _run(
    address: int, code: Array, outputs: Array, registers: Array, inputs: Array, results: Array
) -> None:
    for start in range(0, inputs.shape[1], LANES):
        count, at = min(LANES, inputs.shape[1] - start), np.uint64(start)
        for k in range(len(inputs)):
            for i in range(np.uint64(count)):
                registers[k, i] = inputs[k, at + i]
        interpreter.run(address, code, registers, count)
        for k in range(len(outputs)):
            for i in range(np.uint64(count)):
                results[k, at + i] = registers[outputs[k], i]
