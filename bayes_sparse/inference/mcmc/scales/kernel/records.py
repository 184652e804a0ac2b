"""What the kernels work on.

Legend: a weight is its scale times a standard Normal ε. β is the columns' coefficients, each a
factor times a weight, and z the predictors. The position is the hyperparameters, on the real line.
A local is a parameter of one weight's or one group's scale, as in the horseshoe. A hyperparameter
is direct if it enters the rows alone, and no scale. A cell is a local with its weights, or a weight
that has no local.
"""

from bayes_sparse._runtime.structs import Floats, Indices, Ints, Struct
from bayes_sparse.inference.mcmc.parts.envelope import EnvelopeRoot, EnvelopeRows
from bayes_sparse.inference.mcmc.parts.leapfrog import Trajectory
from bayes_sparse.inference.mcmc.parts.vectors import SparseMatrix
from bayes_sparse.models.likelihoods.risk_sets import RiskSums

# The first formulas are scalar: all that follows from the position, and the derivatives in the
# direct hyperparameters and in the others. Then come the priors of the locals, the scales, the
# rows. These come three times: their density, that with its derivatives, and the derivatives alone.
FORWARD, DIRECT_GRADIENT, SCALE_GRADIENT, FIRST_LOCAL = range(4)
DENSITY, BOTH, GRADIENT = range(3)
# The first of `FormulaTable.totals`. The rest are the derivatives in what the rows share.
LOG_PRIOR, LOG_LIKELIHOOD, FIRST_DERIVATIVE = range(3)
# What a kernel can be asked to do.
SAMPLE, EVALUATE, EVALUATE_ROWS, CLIMB = range(4)


class FormulaRecord(Struct):
    """A `Program` over some lanes. A link pairs a register's start with a place in `memory`."""

    code: Ints
    length: int
    n_lanes: int
    width: int  # Of a register: the lanes that run at once.
    registers: int  # Where in `memory` they lie.
    links: Ints  # In four runs, which end at the next four fields.
    shared_end: int  # Inputs that are the same in every lane.
    inputs_end: int
    outputs_end: int
    sums_end: int  # Outputs that are added up over the lanes.


class FormulaTable(Struct):
    """Programs that read and write `memory`, in which most of a chain's other arrays lie."""

    interpreter: int
    memory: Floats
    addresses: Ints  # Of each `FormulaRecord`.
    first_scale: int
    first_rows: int
    n_parts: int
    totals: Floats
    n_totals: int


class Point(Struct):
    n_weights: int
    n_direct: int
    n_hyper: int
    n_locals: int
    size: int
    v: Floats  # ε, the position and the locals: a draw. A 1 follows, as the weight of the offsets.
    saved: Floats  # A draw to go back to.
    precision: Floats  # Of the prior of each entry: 1 for an ε that is not flat, and else 0.


class WeightScales(Struct):
    factors: Floats
    factor_gradient: Floats
    position_gradient: Floats  # Of the hyperparameters that are not direct.
    of_weight: Floats  # As long as v.
    of_lane: Floats  # As the formulas give them.
    lane_of: Ints  # For each weight.
    gathered: Floats  # Locals, in the order of the lanes.
    gathered_from: Ints
    n_gathered: int


class LocalScales(Struct):
    density: Floats
    ends: Ints  # Of each block of locals, after a 0. A last block has the unscaled weights.
    cell_weights: Ints  # The weights of each cell.
    cell_ends: Ints
    cell_of: Ints  # For each weight.
    width: Floats  # Of a step, as a share of its block's.
    step: Floats  # Of each block: given its weights, then under its prior.
    old: Floats  # The values and densities before a proposal.
    old_density: Floats


class Shifts(Struct):
    """Steps of one hyperparameter, in which the locals and ε change so as to keep β."""

    of_local: Floats  # (hyperparameters, locals): the change that undoes a unit step.
    is_free: Ints  # Whether a hyperparameter can so move with β and the likelihood unchanged.
    step: Floats  # (2, hyperparameters): with no cell held, and with some.
    is_held: Floats  # For each cell.
    old_coefficient: Floats  # For each weight.


class Coefficients(Struct):
    """Each direct hyperparameter follows as a column of its own, whose coefficient is 1."""

    count: int
    weight_of: Ints  # A place in v.
    factor_of: Ints
    lead: Ints  # Each weight's first column.
    coefficient: Floats  # β for an ε of 1.
    beta: Floats
    gradient: Floats  # The log density's derivative in β.


class ColumnRuns(Struct):
    n_scores: int
    z: Floats
    z_gradient: Floats
    level: Floats  # What a column holds in every row. The runs and entries are added to that.
    runs: Ints  # Dense stretches of columns: the first row, the length, and where the values are.
    run_ends: Ints
    run_values: Floats
    entries: SparseMatrix  # The rest, with a row for each column.


class PooledRows(Struct):
    """The rows in a hierarchy's pools, such as Cox's risk sets."""

    places: Ints  # In the design's z.
    z: Floats
    weight: Floats
    sums: RiskSums


class ScalesState(Struct):
    """A chain: the model, and where it stands."""

    rng: Ints
    adapting: int  # How many iterations of this window of the warm-up have begun, or 0.
    evaluations: int  # Of the likelihood.
    result: float  # The log density after EVALUATE, and its gain after CLIMB.
    formulas: FormulaTable
    point: Point
    scales: WeightScales
    locals: LocalScales
    shifts: Shifts
    columns: Coefficients
    design: ColumnRuns
    squares: SparseMatrix  # Gaussian rows, whose log density is −βᵀ squares β.
    pools: PooledRows


class Curvature(Struct):
    """The quadratic approximation of the likelihood, as one block needs it."""

    n_pairs: int
    pairs: Indices  # Two of the block's columns, and their place in the envelope.
    values: Floats
    columns: Ints  # The block's own.
    row_of: Ints  # Where the weight of each of those is in the block.
    outside: SparseMatrix  # Between each of those and the columns that stand still.
    gradient: Floats  # At β = 0, for every column.


class ScaleProposal(Struct):
    """How a block moves hyperparameters. `root` is the Cholesky factor of their covariance."""

    d: int
    places: Ints  # In v.
    steps: Floats  # Of a walk in each alone.
    is_fitted: int
    persistence: float
    step_size: float  # The length of a step that follows the gradient, or 0 if none does.
    mean: Floats
    root: Floats
    inverse_root: Floats
    standard: Floats
    offset: Floats  # From the mean.
    path: Trajectory


class WeightBlock(Struct):
    """Weights that move together, and then the direct hyperparameters."""

    places: Ints  # In v.
    envelope: EnvelopeRows
    curvature: Curvature
    root: EnvelopeRoot
    old_root: EnvelopeRoot
    covariance: Floats  # On the envelope.
    inversion_work: Floats
    proposal: ScaleProposal
    step_size: float  # The size of a leapfrog step, or 0 to draw straight from the approximation.
    longest: float  # The longest path, as a multiple of the usual length.
    u: Floats  # The block's part of v, whitened.
    path: Trajectory  # In u.
    proposed: float  # The log target at the path's end.
    weights: Floats  # The block's part of v, in the envelope's order.


class JointChain(Struct):
    state: ScalesState
    n_blocks: int
    blocks: Ints  # Their addresses.
    factorings: int
    kept_gradient: Floats  # `Coefficients.gradient` at the chain's own β, if `has_gradient`.
    has_gradient: int


class Swaps(Struct):
    count: int
    weights: Ints  # Those that may change places.
    cumulative: Floats  # The chance of proposing each.
    share_of: Floats  # The same, by weight.
    column: Floats  # The active weight's, written out.
    overlap: Floats  # Its product with the other's.


class PiecewiseChain(Struct):
    state: ScalesState
    column_ends: Ints  # Of each weight.
    information: Floats  # The likelihood's curvature in each column.
    weight_step: float
    hyper_share: Floats  # Like `Shifts.step`: the share of iterations in which each move is made.
    swaps: Swaps
    z_saved: Floats
    beta_change: Floats
    active: Ints
    active_steps: Floats
    fresh: Floats  # Proposals for ε.
    loads: Floats  # For each cell.
    new_loads: Floats


read_formula, read_block = FormulaRecord.reader(), WeightBlock.reader()
read_joint, read_piecewise = JointChain.reader(), PiecewiseChain.reader()
