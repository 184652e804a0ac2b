"""What the kernels work on, and the arithmetic that they share.

In the kernels' comments v is ε and then the direct hyperparameters, β the columns' coefficients and
z the predictors. A hyperparameter is direct if no weight's coefficient or local's prior holds it.
"""

import math

import numpy as np
from numba.extending import register_jitable

from bayes_sparse._runtime.jit import REORDER_SUMS, routine
from bayes_sparse._runtime.structs import Floats, Indices, Ints, Struct, at

# The columns of `State.formulas`. Links pair a register with a place in `memory`, and come in four
# runs: numbers that all lanes share, inputs, outputs, and outputs to be added up.
CODE, LENGTH, LANES, WIDTH, REGISTERS, SHARED, INPUTS, OUTPUTS, SUMS, END = range(10)
FORMULA_FIELDS = 10
# The first formulas are scalar. Then come the priors of the locals, the scales, the rows, and the
# rows again with their derivatives.
FORWARD, BACKWARD, FIRST_LOCAL = range(3)
# The first of `totals`. The rest are the derivatives in what the rows share.
LOG_PRIOR, LOG_LIKELIHOOD, LOG_TARGET = range(3)


class State(Struct):
    interpreter: int
    random: int
    adapting: int  # How many iterations of this window of the warm-up have begun, or 0.
    evaluations: int  # Of the likelihood.

    memory: Floats
    formulas: Ints
    code: Ints
    links: Ints
    first_scale: int
    first_rows: int
    n_parts: int
    totals: Floats
    n_totals: int

    n_weights: int
    n_direct: int
    n_hyper: int
    n_locals: int
    v: Floats  # ε, the position and the locals: a draw. Before it stands a 1, for the offsets.
    saved: Floats
    factors: Floats
    factor_slopes: Floats
    scale: Floats  # Of each weight, with a 1 before.
    lane_scale: Floats
    lane_of: Ints  # For each weight.
    gathered: Floats
    gathered_from: Ints
    n_gathered: int

    local_density: Floats
    local_ends: Ints  # Of each block of locals, after a 0. A last block has the unscaled weights.
    members: Ints  # The weights of each local.
    member_ends: Ints
    cell_of: Ints  # The first local that each weight is a member of.
    local_width: Floats
    local_step: Floats  # Of each block: given its weights, then under its prior.
    shift: Floats  # (hyperparameters, locals): the change that makes up for one in the former.
    is_held: Ints  # Whether a hyperparameter can move with β and the likelihood unchanged.
    hyper_step: Floats  # (2, hyperparameters), for the two kinds of move.
    work: Floats  # Four rows, each as long as a draw and a cell for each weight.
    n_work: int

    n_columns: int
    weight_of: Ints
    factor_of: Ints
    lead_column: Ints  # Of each weight.
    coefficient: Floats  # β for an ε of 1. A 1 follows for each direct hyperparameter.
    beta: Floats
    slope: Floats  # The log density's derivative in β and the direct hyperparameters.
    n_scores: int
    z: Floats
    z_slope: Floats
    z_saved: Floats
    runs: Ints  # Dense stretches of columns: the first row, the length, and where the values are.
    run_ends: Ints
    run_values: Floats
    entry_rows: Indices  # The rest of the design.
    entry_ends: Ints
    entry_values: Floats
    n_exact: int  # Gaussian rows, as the entries of their quadratic form.
    exact_pairs: Indices
    exact_values: Floats

    # Only `joint` uses these.
    n_pairs: int
    pairs: Indices  # Two columns, and their place in the precision matrix.
    n_pulls: int
    pulls: Indices  # A column, an offset's column, and the former's place in v.
    curvature: Floats  # The stand-in: its entry for each pair and each pull.
    pull: Floats  # Its slope at β = 0.
    place_of: Ints  # Each column's place in v.
    n_head: int
    n_root: int
    row_base: Ints
    row_first: Ints
    head_end: Ints
    root: Floats  # The precision's Cholesky factor, then its inverse diagonal, then root⁻¹ pull.
    other_root: Floats
    kept_slope: Floats  # `slope` at the chain's own β, if `has_slope`.
    has_slope: int
    leap: float  # The angle of one step, or 0 to draw straight from the stand-in.
    persistence: float
    has_proposal: int
    hyper_mean: Floats
    hyper_root: Floats
    hyper_inverse: Floats

    # Only `piecewise` uses these.
    column_ends: Ints  # Of each weight.
    information: Floats  # The likelihood's curvature in each column.
    weight_step: float
    hyper_share: Floats  # Like `hyper_step`: the share of iterations in which each move is made.
    n_swappable: int
    swappable: Ints
    swap_shares: Floats  # Cumulative.
    swap_share_of: Floats  # By weight, and 0 for one that is not swappable.
    active: Ints


read_state = State.reader()


inlined = register_jitable(forceinline=True, fastmath=REORDER_SUMS, error_model="numpy", _nrt=False)


@inlined
def uniform(s: State) -> float:
    """In (0, 1), by SplitMix64 (Steele, Lea and Flood 2014)."""
    x = np.uint64(s.random) + np.uint64(0x9E3779B97F4A7C15)
    s.random = np.int64(x)  # type: ignore[assignment]
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.int64((x ^ (x >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@routine
def fill_normal(s: State, values: Floats, n: int) -> None:
    """By Marsaglia's polar method."""
    k = 0
    while k < n:
        a, b = 2 * uniform(s) - 1, 2 * uniform(s) - 1
        square = a * a + b * b
        if square < 1:
            size = math.sqrt(-2 * math.log(square) / square)
            values[k], values[min(k + 1, n - 1)] = a * size, b * size
            k += 2


@routine
def chance(log_ratio: float) -> float:
    """The probability of accepting. A proposal with no finite density is never accepted."""
    return 0.0 if not abs(log_ratio) < math.inf else 1.0 if log_ratio > 0 else math.exp(log_ratio)


@routine
def tuning(s: State, accepted: float, wanted: float) -> float:
    """What to multiply a step by, so that its acceptance rate comes to the wanted one."""
    return math.exp((accepted - wanted) * 2 / (s.adapting + 3) ** 0.6) if s.adapting else 1.0


@routine
def copy(source: Floats, target: Floats, n: int) -> None:
    for i in range(n):
        target[i] = source[i]


@inlined
def clear(target: Floats, n: int) -> None:
    for i in range(n):
        target[i] = 0.0


@inlined
def dot(a: Floats, b: Floats, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += a[i] * b[i]
    return total


@routine
def total_of(values: Floats, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += values[i]
    return total


@inlined
def add_multiple(source: Floats, multiple: float, target: Floats, n: int) -> None:
    for i in range(n):
        target[i] += multiple * source[i]


@inlined
def scratch(s: State, row: int) -> Floats:
    return at(s.work, row * s.n_work)
