"""The posterior's log density and its gradient, inside a kernel."""

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at, call_at
from bayes_sparse.inference.hierarchy.kernel.state import (
    BACKWARD,
    CODE,
    END,
    FIRST_LOCAL,
    FORMULA_FIELDS,
    FORWARD,
    INPUTS,
    LANES,
    LENGTH,
    LOG_LIKELIHOOD,
    LOG_PRIOR,
    OUTPUTS,
    REGISTERS,
    SHARED,
    SUMS,
    WIDTH,
    State,
    add_multiple,
    clear,
    copy,
    dot,
    total_of,
)


@routine
def run_formulas(s: State, first: int, end: int) -> None:
    memory, links = s.memory, s.links
    for number in range(first, end):
        formula = at(s.formulas, number * FORMULA_FIELDS)
        width, registers = formula[WIDTH], at(memory, formula[REGISTERS])
        for k in range(formula[SHARED], formula[INPUTS]):
            register, value = at(registers, links[2 * k]), memory[links[2 * k + 1]]
            for i in range(width):
                register[i] = value
        for start in range(0, formula[LANES], width):
            count = min(width, formula[LANES] - start)
            for k in range(formula[INPUTS], formula[OUTPUTS]):
                copy(at(memory, links[2 * k + 1] + start), at(registers, links[2 * k]), count)
            padded = min(width, (count + 7) & ~7)  # Whole vectors are quicker than a remainder.
            call_at(
                s.interpreter, at(s.code, formula[CODE]), formula[LENGTH], registers, width, padded
            )
            for k in range(formula[OUTPUTS], formula[SUMS]):
                copy(at(registers, links[2 * k]), at(memory, links[2 * k + 1] + start), count)
            for k in range(formula[SUMS], formula[END]):
                memory[links[2 * k + 1]] += total_of(at(registers, links[2 * k]), count)


@routine
def run_scales(s: State) -> None:
    """`lane_scale` from the locals."""
    gathered, source, local = s.gathered, s.gathered_from, at(s.v, s.n_weights + s.n_hyper)
    for i in range(s.n_gathered):
        gathered[i] = local[source[i]]
    run_formulas(s, s.first_scale, s.first_rows)


@routine
def set_coefficients(s: State) -> None:
    coefficient, factors, scale = s.coefficient, s.factors, s.scale
    factor_of, weight_of = s.factor_of, s.weight_of
    for k in range(s.n_columns):
        coefficient[k] = factors[factor_of[k]] * scale[weight_of[k]]


@routine
def prepare(s: State) -> float:
    """Everything that follows from the position and the locals. Returns the locals' log prior."""
    run_formulas(s, FORWARD, FORWARD + 1)
    if s.first_rows > s.first_scale:
        run_scales(s)
        scale, lane_scale, lane_of = s.scale, s.lane_scale, s.lane_of
        for j in range(s.n_weights):
            scale[j] = lane_scale[lane_of[j]]
    set_coefficients(s)
    run_formulas(s, FIRST_LOCAL, s.first_scale)
    return total_of(s.local_density, s.n_locals)


@routine
def add_columns(s: State, first: int, end: int, multiples: Floats, z: Floats) -> None:
    """Add columns to z. `multiples` starts at the first of them."""
    runs, rows, values = s.runs, s.entry_rows, s.entry_values
    for k in range(first, end):
        multiple = multiples[k - first]
        for r in range(s.run_ends[k], s.run_ends[k + 1]):
            column = at(s.run_values, runs[3 * r + 2])
            add_multiple(column, multiple, at(z, runs[3 * r]), runs[3 * r + 1])
        for e in range(s.entry_ends[k], s.entry_ends[k + 1]):
            z[rows[e]] += multiple * values[e]


@routine
def column_dots(s: State, first: int, end: int, vector: Floats, dots: Floats) -> None:
    runs, rows, values = s.runs, s.entry_rows, s.entry_values
    for k in range(first, end):
        total = 0.0
        for r in range(s.run_ends[k], s.run_ends[k + 1]):
            total += dot(
                at(s.run_values, runs[3 * r + 2]), at(vector, runs[3 * r]), runs[3 * r + 1]
            )
        for e in range(s.entry_ends[k], s.entry_ends[k + 1]):
            total += vector[rows[e]] * values[e]
        dots[k - first] = total


@routine
def log_likelihood(s: State, with_slopes: int) -> float:
    """Of the rows, at z as it stands."""
    clear(at(s.totals, LOG_LIKELIHOOD), s.n_totals - LOG_LIKELIHOOD)
    first = s.first_rows + with_slopes * s.n_parts
    run_formulas(s, first, first + s.n_parts)
    s.evaluations += 1
    return s.totals[LOG_LIKELIHOOD]


@routine
def log_target(s: State, with_slopes: int) -> float:
    """The log posterior less the locals' log prior, after `prepare` and any change of v."""
    if s.n_direct:
        run_formulas(s, FORWARD, FORWARD + 1)
        set_coefficients(s)
    beta, slope, v, coefficient, weight_of = s.beta, s.slope, s.v, s.coefficient, s.weight_of
    for k in range(s.n_columns):
        beta[k], slope[k] = coefficient[k] * v[weight_of[k]], 0.0
    total = s.totals[LOG_PRIOR] - 0.5 * dot(v, v, s.n_weights)
    if s.n_parts:
        clear(s.z, s.n_scores)
        add_columns(s, 0, s.n_columns, beta, s.z)
        total += log_likelihood(s, with_slopes)
        if with_slopes:
            column_dots(s, 0, s.n_columns, s.z_slope, slope)
    pairs, values = s.exact_pairs, s.exact_values
    for e in range(s.n_exact):
        total -= values[e] * beta[pairs[2 * e]] * beta[pairs[2 * e + 1]]
    if with_slopes:
        for e in range(s.n_exact):
            a, b = pairs[2 * e], pairs[2 * e + 1]
            slope[a] -= values[e] * beta[b]
            slope[b] -= values[e] * beta[a]
    if with_slopes and s.n_direct:
        for k in range(s.n_columns):
            s.factor_slopes[s.factor_of[k]] = 0.0
        for k in range(s.n_columns):
            s.factor_slopes[s.factor_of[k]] += slope[k] if weight_of[k] < 0 else 0.0
        run_formulas(s, BACKWARD, BACKWARD + 1)
    return total
