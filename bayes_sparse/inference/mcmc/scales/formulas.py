"""A hierarchy's formulas as programs that read and write one block of memory."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.lanes import aligned_zeros
from bayes_sparse.inference.mcmc.scales.kernel.records import FormulaRecord
from bayes_sparse.structure.formulas import Data
from bayes_sparse.symbolic.expression import (
    Expression,
    Scalar,
    evaluate,
    made_of,
    substitute,
)
from bayes_sparse.symbolic.program import Program

_MOST_LANES = 256  # Enough to hide the cost of decoding, and few enough for the first cache.
_LINE = 8  # Numbers in a cache line.


class Memory:
    """Hands out places in one array, so that a chain is copied in one step."""

    def __init__(self) -> None:
        self.size = 0
        self.fields: dict[str, slice] = {}
        self._contents: list[tuple[int, Array]] = []

    def add(self, contents: Array | int, name: str = "") -> int:
        """The place of new numbers, or of so many zeros."""
        start, count = self.size, contents if isinstance(contents, int) else contents.size
        if not isinstance(contents, int):
            self._contents.append((start, contents.ravel()))
        self.size += count + -count % _LINE
        if name:
            self.fields[name] = slice(start, start + count)
        return start

    def filled(self) -> Array:
        memory = aligned_zeros((self.size,))
        for start, contents in self._contents:
            memory[start : start + len(contents)] = contents
        return memory


class Formulas:
    """The records that `density.run_formulas` reads.

    What depends on the position alone is left to one scalar formula, which must store `shared`.
    What depends on the data alone is worked out here.
    """

    def __init__(self, memory: Memory, position: Sequence[Expression]) -> None:
        self.memory, self.position = memory, position
        self.shared: dict[Expression, int] = {}
        self.records: list[FormulaRecord] = []
        self.instructions: list[int] = []  # Of each formula, times its lanes.

    def add(
        self,
        lanes: int,
        inputs: Mapping[Expression, int],
        data: Data,
        outputs: Sequence[tuple[Scalar, int]] = (),
        sums: Sequence[tuple[Scalar, int]] = (),
    ) -> None:
        """Inputs, outputs and sums come with their places in memory."""
        results = [value for value, _ in (*outputs, *sums)]
        fixed = made_of(results, data)
        places = dict(inputs) | dict(
            zip(fixed, map(self.memory.add, evaluate(fixed, data)), strict=True)
        )
        shared = made_of(results, [x for x in self.position if x not in inputs])
        for part in shared:
            if part not in self.shared:
                self.shared[part] = self.memory.add(1)
        names = {part: Expression() for part in (*shared, *places)}
        program = Program.of(list(names.values()), substitute(results, names))
        width = 1 if lanes == 1 else min(lanes + -lanes % _LINE, _MOST_LANES)
        registers = self.memory.add(program.registers(width))
        sources = [*(self.shared[part] for part in shared), *places.values()]
        targets = [place for _, place in (*outputs, *sums)]
        linked = np.append(np.arange(len(sources)), program.outputs) * width
        record = FormulaRecord(
            code=program.code,
            length=len(program.code),
            n_lanes=lanes,
            width=width,
            registers=registers,
            links=np.column_stack([linked, sources + targets]),
            shared_end=len(shared),
            inputs_end=len(sources),
            outputs_end=len(sources) + len(outputs),
            sums_end=len(linked),
        )
        self.records.append(record)
        self.instructions.append((len(program.code) + len(sources)) * (lanes + 4 * _LINE))
