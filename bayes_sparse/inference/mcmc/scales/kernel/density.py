"""The posterior's log density and its gradient, inside a kernel."""

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at, call_at
from bayes_sparse.inference.mcmc.parts.vectors import (
    add_multiple,
    add_row,
    copy,
    dot,
    fill,
    row_dot,
    total,
)
from bayes_sparse.inference.mcmc.scales.kernel.records import (
    BOTH,
    DENSITY,
    DIRECT_GRADIENT,
    EVALUATE_ROWS,
    FIRST_LOCAL,
    FORWARD,
    LOG_LIKELIHOOD,
    LOG_PRIOR,
    Coefficients,
    ColumnRuns,
    FormulaTable,
    Point,
    PooledRows,
    ScalesState,
    WeightScales,
    read_formula,
)
from bayes_sparse.models.likelihoods.risk_sets import log_denominator, sum_exposures


@routine
def run_formulas(table: FormulaTable, first: int, end: int) -> None:
    memory = table.memory
    for number in range(first, end):
        formula = read_formula(table.addresses[number])
        width, links, registers = formula.width, formula.links, at(memory, formula.registers)
        for k in range(formula.shared_end):
            fill(at(registers, links[2 * k]), memory[links[2 * k + 1]], width)
        for start in range(0, formula.n_lanes, width):
            count = min(width, formula.n_lanes - start)
            for k in range(formula.shared_end, formula.inputs_end):
                copy(at(memory, links[2 * k + 1] + start), at(registers, links[2 * k]), count)
            padded = min(width, (count + 7) & ~7)  # Whole vectors are quicker than a remainder.
            call_at(table.interpreter, formula.code, formula.length, registers, width, padded)
            for k in range(formula.inputs_end, formula.outputs_end):
                copy(at(registers, links[2 * k]), at(memory, links[2 * k + 1] + start), count)
            for k in range(formula.outputs_end, formula.sums_end):
                memory[links[2 * k + 1]] += total(at(registers, links[2 * k]), count)


@routine
def locals_of(point: Point) -> Floats:
    return at(point.v, point.n_weights + point.n_hyper)


@routine
def run_scales(state: ScalesState) -> None:
    """The lanes' scales from the locals."""
    gathered = state.scales.gathered
    source, local = state.scales.gathered_from, locals_of(state.point)
    for i in range(state.scales.n_gathered):
        gathered[i] = local[source[i]]
    run_formulas(state.formulas, state.formulas.first_scale, state.formulas.first_rows)


@routine
def set_coefficients(columns: Coefficients, scales: WeightScales) -> None:
    coefficient, factor_of, weight_of = columns.coefficient, columns.factor_of, columns.weight_of
    factors, scale = scales.factors, scales.of_weight
    for k in range(columns.count):
        coefficient[k] = factors[factor_of[k]] * scale[weight_of[k]]


@routine
def set_beta(columns: Coefficients, point: Point) -> None:
    beta, coefficient, weight_of, v = columns.beta, columns.coefficient, columns.weight_of, point.v
    for k in range(columns.count + point.n_direct):
        beta[k] = coefficient[k] * v[weight_of[k]]


@routine
def prepare(state: ScalesState) -> float:
    """Everything that follows from the position and the locals. Returns the locals' log prior."""
    formulas, scales = state.formulas, state.scales
    run_formulas(formulas, FORWARD, FORWARD + 1)
    if formulas.first_rows > formulas.first_scale:
        run_scales(state)
        scale, of_lane, lane_of = scales.of_weight, scales.of_lane, scales.lane_of
        for j in range(state.point.n_weights):
            scale[j] = of_lane[lane_of[j]]
    set_coefficients(state.columns, scales)
    run_formulas(formulas, FIRST_LOCAL, formulas.first_scale)
    return total(state.locals.density, state.point.n_locals)


@routine
def add_columns(design: ColumnRuns, first: int, end: int, multiples: Floats, z: Floats) -> None:
    """Add columns to z. `multiples` starts at the first of them."""
    runs, level = design.runs, dot(at(design.level, first), multiples, end - first)
    for i in range(design.n_scores if level else 0):
        z[i] += level
    for k in range(first, end):
        multiple = multiples[k - first]
        for r in range(design.run_ends[k], design.run_ends[k + 1]):
            column = at(design.run_values, runs[3 * r + 2])
            add_multiple(column, multiple, at(z, runs[3 * r]), runs[3 * r + 1])
        add_row(design.entries, k, multiple, z)


@routine
def column_dots(design: ColumnRuns, first: int, end: int, vector: Floats, dots: Floats) -> None:
    runs, level = design.runs, at(design.level, first)
    whole = total(vector, design.n_scores) if dot(level, level, end - first) else 0.0
    for k in range(first, end):
        result = row_dot(design.entries, k, vector) + design.level[k] * whole
        for r in range(design.run_ends[k], design.run_ends[k + 1]):
            column = at(design.run_values, runs[3 * r + 2])
            result += dot(column, at(vector, runs[3 * r]), runs[3 * r + 1])
        dots[k - first] = result


@routine
def _of_pools(pooled: PooledRows, design: ColumnRuns, with_gradient: int) -> float:
    sums, places = pooled.sums, pooled.places
    for i in range(sums.n_rows):
        pooled.z[i] = design.z[places[i]]
    density = -log_denominator(sums, pooled.z, pooled.weight)
    if with_gradient:
        sum_exposures(sums)
        for i in range(sums.n_rows):
            design.z_gradient[places[i]] = -sums.risk[i] * sums.exposure[i]
    return density


@routine
def log_likelihood(state: ScalesState, wanted: int) -> float:
    """Of the rows, at z as it stands. It means nothing if only the GRADIENT is wanted."""
    formulas = state.formulas
    fill(at(formulas.totals, LOG_LIKELIHOOD), 0.0, formulas.n_totals - LOG_LIKELIHOOD)
    first = formulas.first_rows + wanted * formulas.n_parts
    run_formulas(formulas, first, first + formulas.n_parts)
    state.evaluations += 1
    return formulas.totals[LOG_LIKELIHOOD] + _of_pools(state.pools, state.design, wanted != DENSITY)


@routine
def log_prior_of_weights(point: Point) -> float:
    density, v, precision = 0.0, point.v, point.precision
    for j in range(point.n_weights):
        density -= 0.5 * precision[j] * v[j] * v[j]
    return density


@routine
def log_prior(state: ScalesState) -> float:
    """Of the position and ε."""
    return state.formulas.totals[LOG_PRIOR] + log_prior_of_weights(state.point)


@routine
def set_factor_gradient(state: ScalesState) -> None:
    """From the gradient in β."""
    columns, gradients = state.columns, state.scales.factor_gradient
    scale, v = state.scales.of_weight, state.point.v
    for k in range(columns.count):
        gradients[columns.factor_of[k]] = 0.0
    for k in range(columns.count):
        gradients[columns.factor_of[k]] += (
            columns.gradient[k] * scale[columns.weight_of[k]] * v[columns.weight_of[k]]
        )


@routine
def log_target(state: ScalesState, wanted: int) -> float:
    """The log posterior less the locals' log prior, after `prepare` and any change of v."""
    columns, design = state.columns, state.design
    squares, with_gradient = state.squares, wanted != DENSITY
    if state.point.n_direct:
        run_formulas(state.formulas, FORWARD, FORWARD + 1)
        set_coefficients(columns, state.scales)
    set_beta(columns, state.point)
    beta, gradient = columns.beta, columns.gradient
    if design.n_scores:
        fill(design.z, 0.0, design.n_scores)
        add_columns(design, 0, columns.count, beta, design.z)
    density = log_prior(state) + log_likelihood(state, wanted)
    if with_gradient:
        column_dots(design, 0, columns.count, design.z_gradient, gradient)
    for k in range(squares.n_rows):
        product = row_dot(squares, k, beta)
        density -= beta[k] * product
        if with_gradient:
            gradient[k] -= product
            add_row(squares, k, -beta[k], gradient)
    if with_gradient and state.point.n_direct:
        set_factor_gradient(state)
        run_formulas(state.formulas, DIRECT_GRADIENT, DIRECT_GRADIENT + 1)
    return density


@routine
def evaluate(state: ScalesState, task: int) -> None:
    prepare(state)
    state.result = log_likelihood(state, BOTH) if task == EVALUATE_ROWS else log_target(state, BOTH)


@routine
def record(point: Point, target: float, draws: Array, row: int) -> None:
    """A draw, and then the log density of the position and the rows."""
    for i in range(point.size):
        draws[row, i] = point.v[i]
    draws[row, point.size] = target - log_prior_of_weights(point)
