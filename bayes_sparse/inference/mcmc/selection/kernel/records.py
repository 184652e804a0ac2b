"""What the sampler's routines read and write.

Legend: M rows, N columns, K scores (linear predictors) for each row. Weight (j, k) is w[jK + k].
A feature is a run of columns that are in or out together, and a block is a run of features under
one prior. Every `work` is the chain's one counter of predicted seconds.
"""

from bayes_sparse._runtime.structs import Floats, Ints, Singles, Struct
from bayes_sparse.inference.mcmc.parts.cholesky import Lapack
from bayes_sparse.inference.mcmc.parts.leapfrog import Trajectory
from bayes_sparse.inference.mcmc.parts.vectors import SparseMatrix
from bayes_sparse.models.likelihoods.risk_sets import RiskSums

LANES = 256  # Rows that a program takes at once, so that its registers stay in the first cache.
TILE = 64  # Columns that are screened at once, which fills the vector registers.
BAND = 32  # The most columns that are proposed with their correlations, whose cost is quadratic.
REMOVING_SHARE = 0.75  # Of replacements. The rest can only add, which other moves do too.
# The step sizes of each tempering level. Those of the random walks come last.
BANDED_STEP, SPLIT_STEP, SUPPORT_SHARE, FIRST_WALK = range(4)


class Routine(Struct):
    """A `Program` and its registers, of LANES each."""

    interpreter: int
    code: Ints
    length: int
    registers: Floats
    outputs: Ints
    n_inputs: int
    n_outputs: int


class RowFrame(Struct):
    """A frame: each row's scores, and its log likelihood there with two derivatives."""

    z: Floats  # (K, M), as are the next two.
    gradient: Floats
    curvature: Floats
    log_density: Floats
    log_likelihood: float


class Replica(Struct):
    """A point of the posterior, whose likelihood is raised to the inverse temperature."""

    w: Floats
    included: Ints
    active: Ints  # The included features: first the `n_always` with no spike, then in order.
    n_active: int
    n_always: int
    position: Floats  # Of the hyperparameters, on the real line.
    derived: Floats  # The outputs of `FeaturePriors.derive`.
    frame: RowFrame
    misfit: float  # The sums' residual squares, kept in place of the frame if there are no rows.
    inverse_temperature: float
    level: int  # Of tempering. 0 is the posterior itself.
    steps: Floats  # The level's step sizes.


class FeaturePriors(Struct):
    K: int
    n_columns: int
    n_features: int
    first: Ints  # Each feature's first column, and then N.
    feature_of: Ints
    block_of: Ints
    variance: Floats  # Each feature's slab variance, as a multiple of its block's.
    log_odds: Floats  # What each feature adds to its block's.
    n_blocks: int
    n_spiked: Ints
    slabs: Ints  # For each block, the address of a `Routine`, or 0 for a Normal.
    slab_data: Floats  # (N, slab_width): parameters that differ between columns.
    slab_width: int
    n_hyperparameters: int
    derive: Routine
    work: Floats


class Change(Struct):
    """Some columns, with their K weights each before and after a move."""

    columns: Ints
    size: int
    old: Floats
    new: Floats
    zeros: Floats
    gradient: Floats  # Of the log posterior, at `new`.
    misfit: float


class PackedColumns(Struct):
    """Each column is dense, or is sparse with its centre still to be subtracted."""

    dense: Floats
    dense_at: Ints  # A column's place among the dense ones, or −1.
    entries: SparseMatrix  # With a row for each column.
    centre: Floats
    is_local: Ints  # A sparse column that moves uncentred, and so touches only its own rows.
    is_mostly_sparse: int
    intercept: int  # Its column, or −1.


class RowLikelihood(Struct):
    evaluate: int  # The address of the routine that completes a frame from its z.
    program: Routine
    data: Floats  # (n_data, M)
    n_data: int
    weight: Floats
    offset: Floats
    first_constant: int  # Where in `derived` the program's last inputs lie.
    row_cost: float
    is_gaussian: int
    viewed_weight: Floats  # Of LANES of a local column's rows.
    risk_sums: RiskSums  # Only for Cox's likelihood.


class RowData(Struct):
    """The data, seen row by row."""

    M: int
    K: int
    design: PackedColumns
    likelihood: RowLikelihood
    viewed: int  # The local column whose rows are in view, or −1 for all rows.
    count: int  # Of the rows in view.
    gathered: RowFrame  # The state's, at a local column's rows.
    reduced: RowFrame  # Without the features that are being moved.
    trial: RowFrame
    unpacked: Floats  # (BAND, M): sparse columns, written out.
    work: Floats


class BandedNormal(Struct):
    """A Normal over a change's weights, in which runs of `width` columns are correlated."""

    mean: Floats
    root: Floats  # (K, size, width): Cholesky factors of the precision.
    width: int
    weighted: Floats  # A column times the curvature.
    offset: Floats  # One score's weights, less their centre.


class Schedule(Struct):
    """The features with a spike. The frequent are visited every time, and the rest in batches."""

    order: Ints
    size: int
    rank: Ints
    n_frequent: int
    n_batches: int
    batch_size: int  # It and `n_frequent` are whole tiles, unless all features are frequent.
    n_replacements: Ints  # For each tempering level.
    partner: Ints  # The feature most correlated with each, or −1.
    pairs_every: int  # The iterations between a feature's turns to move with its partner.


class Screening(Struct):
    """Many features' odds of entering, each as exp(exponent) / √factor."""

    tiles: Singles  # (tiles, M, TILE), in the schedule's order.
    unit: float  # The weights' typical size, or 0 if there are no tiles.
    has_one_prior: int
    rounded: Singles  # A frame's gradients and curvatures.
    sums: Singles  # One tile's gradients and curvatures.
    variances: Floats
    exponents: Floats
    factors: Floats
    chances: Floats  # Of one tile's features.
    odds: Floats  # Of each candidate in a replacement.


class Tally(Struct):
    """Sums over the visits to each feature."""

    visits: Floats
    chance: Floats  # Its conditional probability of inclusion.
    interest: Floats  # Its probability as a replacement.


class Walks(Struct):
    """Random walks in the hyperparameters, each of which may also stretch some blocks' weights."""

    size: int
    direction: Floats  # (size, hyperparameters)
    stretches: Ints  # (size, blocks)
    moves_likelihood: Ints
    old_position: Floats
    old_derived: Floats
    # For each block: its included features, their weights, and the standardised squares of those.
    n_features: Ints
    n_weights: Ints
    squares: Floats


class FactorSums(Struct):
    """The sums of one grouping factor, whose levels share no rows."""

    feature: int
    size: int
    diagonal: Floats
    gradient: Floats
    cross: Floats  # (GramSums.size, size)
    variance: Floats  # Of each level's effect, given the other weights.
    mean: Floats  # The same.
    coefficients: Floats  # Of the effects' regression on one weight, negated.
    weighted_gradient: Floats  # A gradient in the effects, times `variance` and the sums' scale.


class GramSums(Struct):
    """The log likelihood of some weights, as −(squares − 2 gradient·w + w·gram·w) / 2."""

    size: int
    weight_of: Ints
    feature_of: Ints
    gram: Floats
    gradient: Floats  # At w = 0, given the weights that are not covered.
    linear: Floats  # The same where those are 0 too.
    is_covered: Ints  # For each feature.
    squares: float
    count: float  # Of the rows.
    factor: FactorSums  # The one that is integrated out now. Its size may be 0.
    factors: Ints  # The addresses of all, which take turns.
    n_factors: int
    is_exact: int  # Whether this and a Normal prior are the posterior itself.
    nonzero: Ints
    work: Floats


class RowQuadratics(Struct):
    """Each row's quadratic. It renews the sums' gradient when weights outside them have moved."""

    gradient: Floats  # At Xw = 0.
    curvature: Floats
    residual: Floats


class Conditional(Struct):
    """The Normal posterior of the included weights under the sums, with a factor integrated out."""

    scale: float  # Multiplies the sums: the inverse temperature over any noise's variance.
    variance: Floats  # Each weight's slab variance.
    gradient: Floats
    size: int
    most: int
    active: Ints
    slot: Ints  # Each weight's place in the active set, or −1.
    gram_rows: Floats  # (size, GramSums.size)
    root: Floats  # The Cholesky factor of the active weights' precision.
    mean: Floats
    lapack: Lapack


class Tableau(Struct):
    """A `Conditional`'s precision, swept on the active set (Goodnight 1979)."""

    # A row for each active weight. It holds minus the covariance with another active one, and the
    # regression coefficient for any other column.
    swept: Floats
    # What the active set leaves of the others' precision and gradient (Tipping and Faul 2003).
    precision: Floats
    gradient: Floats
    pivot: Floats
    w: Floats
    log_odds: Floats  # Of a feature of one weight with a spike, and otherwise −∞.
    odds: Floats


class Flips(Struct):
    """Runs of weights that enter or leave a `Tableau` together: groups, then correlated pairs."""

    n_groups: int
    n_pairs: int
    ends: Ints
    weights: Ints
    root: Floats
    solved: Floats
    n_replacements: float  # In one iteration.


class ChainRecord(Struct):
    rng: Ints
    work: Floats
    iteration: int
    adapting: int  # The iterations so far in this window of the warm-up, or 0 after it.
    moves: Ints  # Addresses of routines that take a chain and a state.
    n_moves: int
    n_row_moves: int  # The first moves, which are made once in `rows_every` iterations.
    rows_every: int
    states: Ints  # Addresses, from the coldest on.
    n_levels: int
    prior: FeaturePriors
    change: Change
    walks: Walks
    tally: Tally
    trajectory: Trajectory
    movable: Ints  # The columns that a trajectory may move.
    typical: RowFrame  # Holds the rows' mean curvature in the warm-up, for the mass matrix.
    has_rows: int
    rows: RowData
    proposal: BandedNormal
    schedule: Schedule
    screening: Screening
    sums: GramSums
    expansion: RowQuadratics
    conditional: Conditional
    tableau: Tableau
    flips: Flips


chain_at, state_at, routine_at = ChainRecord.reader(), Replica.reader(), Routine.reader()
factor_at = FactorSums.reader()
