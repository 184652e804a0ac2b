"""Completing a frame under a likelihood of independent rows."""

from bayes_sparse._runtime.structs import at
from bayes_sparse.inference.costs import SCALAR_STEP
from bayes_sparse.inference.mcmc.selection.kernel.prior import execute, output
from bayes_sparse.inference.mcmc.selection.kernel.records import LANES, frame_at, rows_at, state_at
from bayes_sparse.inference.mcmc.selection.kernel.vectors import copy, fill, total


def evaluate_by_rows(rows_address: int, state_address: int, frame_address: int) -> None:
    """The program goes from a row's data, scores and constants to the rest of its frame."""
    rows, state, frame = rows_at(rows_address), state_at(state_address), frame_at(frame_address)
    likelihood, M, K = rows.likelihood, rows.M, rows.K
    program, weight, n_data = likelihood.program, likelihood.scratch, likelihood.n_data
    registers = program.registers
    for k in range(program.n_inputs - n_data - K):
        constant = state.derived[likelihood.first_constant + k]
        fill(at(registers, (n_data + K + k) * LANES), constant, min(rows.count, LANES))
    for start in range(0, rows.count, LANES):
        n = min(rows.count - start, LANES)
        if rows.viewed < 0:
            weight = at(likelihood.weight, start)
            for d in range(n_data):
                copy(at(likelihood.data, d * M + start), at(registers, d * LANES), n)
        else:
            indices = at(rows.design.indices, rows.design.starts[rows.viewed] + start)
            for i in range(n):
                weight[i] = likelihood.weight[indices[i]]
                for d in range(n_data):
                    registers[d * LANES + i] = likelihood.data[d * M + indices[i]]
        for k in range(K):
            copy(at(frame.z, k * M + start), at(registers, (n_data + k) * LANES), n)
        execute(program, n)
        for k in range(2 * K + 1):
            field = frame.slope if k < K else frame.curvature if k < 2 * K else frame.log_density
            result, target = output(program, k), at(field, k % K * M + start)
            for i in range(n):
                target[i] = weight[i] * result[i]
    frame.log_likelihood = total(frame.log_density, rows.count)
    rows.work[0] += SCALAR_STEP * program.length + likelihood.row_cost * rows.count
