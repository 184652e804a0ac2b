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
    CODE,
    DENSITY,
    DIRECT_GRADIENT,
    END,
    EVALUATE_ROWS,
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
    Coefficients,
    ColumnRuns,
    FormulaTable,
    Point,
    PooledRows,
    ScalesState,
    WeightScales,
)
from bayes_sparse.models.likelihoods.risk_sets import log_denominator, sum_exposures


@routine
def run_formulas(f: FormulaTable, first: int, end: int) -> None:
    memory, links = f.memory, f.links
    for number in range(first, end):
        formula = at(f.table, number * FORMULA_FIELDS)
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
            code = at(f.code, formula[CODE])
            call_at(f.interpreter, code, formula[LENGTH], registers, width, padded)
            for k in range(formula[OUTPUTS], formula[SUMS]):
                copy(at(registers, links[2 * k]), at(memory, links[2 * k + 1] + start), count)
            for k in range(formula[SUMS], formula[END]):
                memory[links[2 * k + 1]] += total(at(registers, links[2 * k]), count)


@routine
def locals_of(p: Point) -> Floats:
    return at(p.v, p.n_weights + p.n_hyper)


@routine
def run_scales(s: ScalesState) -> None:
    """The lanes' scales from the locals."""
    gathered, source, local = s.scales.gathered, s.scales.gathered_from, locals_of(s.point)
    for i in range(s.scales.n_gathered):
        gathered[i] = local[source[i]]
    run_formulas(s.formulas, s.formulas.first_scale, s.formulas.first_rows)


@routine
def set_coefficients(c: Coefficients, scales: WeightScales) -> None:
    coefficient, factor_of, weight_of = c.coefficient, c.factor_of, c.weight_of
    factors, scale = scales.factors, scales.of_weight
    for k in range(c.count):
        coefficient[k] = factors[factor_of[k]] * scale[weight_of[k]]


@routine
def set_beta(c: Coefficients, p: Point) -> None:
    beta, coefficient, weight_of, v = c.beta, c.coefficient, c.weight_of, p.v
    for k in range(c.count + p.n_direct):
        beta[k] = coefficient[k] * v[weight_of[k]]


@routine
def prepare(s: ScalesState) -> float:
    """Everything that follows from the position and the locals. Returns the locals' log prior."""
    f, scales = s.formulas, s.scales
    run_formulas(f, FORWARD, FORWARD + 1)
    if f.first_rows > f.first_scale:
        run_scales(s)
        scale, of_lane, lane_of = scales.of_weight, scales.of_lane, scales.lane_of
        for j in range(s.point.n_weights):
            scale[j] = of_lane[lane_of[j]]
    set_coefficients(s.columns, scales)
    run_formulas(f, FIRST_LOCAL, f.first_scale)
    return total(s.locals.density, s.point.n_locals)


@routine
def add_columns(d: ColumnRuns, first: int, end: int, multiples: Floats, z: Floats) -> None:
    """Add columns to z. `multiples` starts at the first of them."""
    runs, level = d.runs, dot(at(d.level, first), multiples, end - first)
    for i in range(d.n_scores if level else 0):
        z[i] += level
    for k in range(first, end):
        multiple = multiples[k - first]
        for r in range(d.run_ends[k], d.run_ends[k + 1]):
            column = at(d.run_values, runs[3 * r + 2])
            add_multiple(column, multiple, at(z, runs[3 * r]), runs[3 * r + 1])
        add_row(d.entries, k, multiple, z)


@routine
def column_dots(d: ColumnRuns, first: int, end: int, vector: Floats, dots: Floats) -> None:
    runs, level = d.runs, at(d.level, first)
    whole = total(vector, d.n_scores) if dot(level, level, end - first) else 0.0
    for k in range(first, end):
        result = row_dot(d.entries, k, vector) + d.level[k] * whole
        for r in range(d.run_ends[k], d.run_ends[k + 1]):
            column = at(d.run_values, runs[3 * r + 2])
            result += dot(column, at(vector, runs[3 * r]), runs[3 * r + 1])
        dots[k - first] = result


@routine
def _of_pools(pooled: PooledRows, d: ColumnRuns, with_gradient: int) -> float:
    sums, places = pooled.sums, pooled.places
    for i in range(sums.n_rows):
        pooled.z[i] = d.z[places[i]]
    density = -log_denominator(sums, pooled.z, pooled.weight)
    if with_gradient:
        sum_exposures(sums)
        for i in range(sums.n_rows):
            d.z_gradient[places[i]] = -sums.risk[i] * sums.exposure[i]
    return density


@routine
def log_likelihood(s: ScalesState, wanted: int) -> float:
    """Of the rows, at z as it stands. It means nothing if only the GRADIENT is wanted."""
    f = s.formulas
    fill(at(f.totals, LOG_LIKELIHOOD), 0.0, f.n_totals - LOG_LIKELIHOOD)
    first = f.first_rows + wanted * f.n_parts
    run_formulas(f, first, first + f.n_parts)
    s.evaluations += 1
    return f.totals[LOG_LIKELIHOOD] + _of_pools(s.pools, s.design, wanted != DENSITY)


@routine
def log_prior_of_weights(p: Point) -> float:
    density, v, precision = 0.0, p.v, p.precision
    for j in range(p.n_weights):
        density -= 0.5 * precision[j] * v[j] * v[j]
    return density


@routine
def log_prior(s: ScalesState) -> float:
    """Of the position and ε."""
    return s.formulas.totals[LOG_PRIOR] + log_prior_of_weights(s.point)


@routine
def set_factor_gradient(s: ScalesState) -> None:
    """From the gradient in β."""
    c, gradients, scale, v = s.columns, s.scales.factor_gradient, s.scales.of_weight, s.point.v
    for k in range(c.count):
        gradients[c.factor_of[k]] = 0.0
    for k in range(c.count):
        gradients[c.factor_of[k]] += c.gradient[k] * scale[c.weight_of[k]] * v[c.weight_of[k]]


@routine
def log_target(s: ScalesState, wanted: int) -> float:
    """The log posterior less the locals' log prior, after `prepare` and any change of v."""
    c, d, squares, with_gradient = s.columns, s.design, s.squares, wanted != DENSITY
    if s.point.n_direct:
        run_formulas(s.formulas, FORWARD, FORWARD + 1)
        set_coefficients(c, s.scales)
    set_beta(c, s.point)
    beta, gradient = c.beta, c.gradient
    if d.n_scores:
        fill(d.z, 0.0, d.n_scores)
        add_columns(d, 0, c.count, beta, d.z)
    density = log_prior(s) + log_likelihood(s, wanted)
    if with_gradient:
        column_dots(d, 0, c.count, d.z_gradient, gradient)
    for k in range(squares.n_rows):
        product = row_dot(squares, k, beta)
        density -= beta[k] * product
        if with_gradient:
            gradient[k] -= product
            add_row(squares, k, -beta[k], gradient)
    if with_gradient and s.point.n_direct:
        set_factor_gradient(s)
        run_formulas(s.formulas, DIRECT_GRADIENT, DIRECT_GRADIENT + 1)
    return density


@routine
def evaluate(s: ScalesState, task: int) -> None:
    prepare(s)
    s.result = log_likelihood(s, BOTH) if task == EVALUATE_ROWS else log_target(s, BOTH)


@routine
def record(p: Point, target: float, draws: Array, row: int) -> None:
    """A draw, and then the log density of the position and the rows."""
    for i in range(p.size):
        draws[row, i] = p.v[i]
    draws[row, p.size] = target - log_prior_of_weights(p)
