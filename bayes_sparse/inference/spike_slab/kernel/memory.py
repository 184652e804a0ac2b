"""What the sampler's routines read and write.

Legend: M rows, K scores for each, N columns. Weight (j, k) is w[jK + k]. A feature is a run of
columns that are in or out together. A frame holds z, the log likelihood's slope g and the stand-in
curvature h, each (K, M); then each row's log likelihood; then their total.
"""

from bayes_sparse._runtime.structs import Floats, Indices, Ints, Singles, Struct

BLOCK = 32  # The most columns whose weights are proposed with their correlations.
GLIDING = 1024  # The most columns in a move of all the weights.
LANES = 256
TILE = 64
# Each replica's step sizes, of which the hyperparameters' come last.
LEAP_STEP, THINNING_STEP, STRETCH_STEP, JOINT_STRETCH_STEP, FIRST_HYPERPARAMETER_STEP = range(5)

# Predicted nanoseconds, by which work is counted. They were fitted to times on one processor.
PER_PRODUCT, PER_SPARSE_PRODUCT, PER_VISIT, PER_CALL = 0.12, 1.0, 20.0, 150.0
PER_TILE_ROW = 2.0


class Routine(Struct):
    """A `Program` and its registers, of LANES each."""

    code: Ints
    length: int
    registers: Floats
    outputs: Ints
    n_inputs: int
    n_outputs: int


class Replica(Struct):
    """A point of the posterior, at one heat."""

    w: Floats
    included: Ints
    active: Ints  # The included features that have a spike, in order.
    n_active: int
    frame: Floats
    position: Floats
    # The hyperparameters' program's outputs: the log hyperprior; for each prior its slab's
    # variance, log odds of inclusion and log probability of exclusion; the likelihood's constants.
    derived: Floats
    heat: float
    level: int


class Sampler(Struct):
    """One chain: the problem, what it has adapted to, and its working memory."""

    M: int
    K: int
    N: int
    values: Floats  # Dense columns, or the entries of sparse ones.
    is_sparse: int
    starts: Ints
    rows: Indices
    centre: Floats
    intercept: int  # Its column, or −1.
    row_data: Floats
    n_row_data: int
    row_weight: Floats
    offset: Floats

    first: Ints  # Each feature's first column, and then N.
    feature_of: Ints
    # A sparse column whose moves leave it uncentred, and so touch only its own rows.
    is_local: Ints
    partner: Ints  # The feature most correlated with each, or −1.
    prior_of: Ints
    variance: Floats  # Each feature's slab variance, as a multiple of its prior's.
    log_odds: Floats  # What each feature adds to its prior's.
    always: Ints  # The features with no spike.
    n_always: int

    interpreter: int
    likelihood: int  # The address of a `Routine`, as are the next two.
    hyperparameters: int
    slabs: Ints  # For each prior; 0 for a Normal.
    slab_data: Floats  # (N, slab_width): parameters that differ between columns.
    slab_width: int
    n_priors: int
    n_spiked: Ints
    n_hyperparameters: int
    moves_likelihood: Ints
    stretch_direction: Floats
    thinning_direction: Floats
    n_thinnings: int
    row_cost: float
    is_quadratic: int
    is_exact: int  # Whether the stand-in is the posterior itself.
    ignores_shift: int  # Whether adding one number to all K scores changes nothing.

    order: Ints  # The features with a spike: those visited every time, then the rest, in batches.
    rank: Ints
    n_order: int
    n_hot: int
    n_batches: int
    batch_size: int  # It and `n_hot` are whole tiles, unless all features are hot.
    tiles: Singles  # (tiles, M, TILE)
    tile_unit: float  # The weights' typical size, or 0 if there are no tiles.
    has_one_prior: int
    rounded: Singles
    n_replacements: Ints  # For each level.
    pairs_every: int  # The iterations between a feature's turns to move with its partner.
    mass_width: int  # BLOCK, or 1 if most columns are sparse.
    typical: Floats  # A frame that holds only the first score's curvature.
    has_surrogate: int
    surrogate: Floats  # (2, M): the slope at Xw = 0 and the curvature of each row's quadratic.
    gram: Floats  # (N + 1, N + 1): its precision in the weights, bordered by its pull.
    table: Floats  # The same, and a row to spare.
    replicas: Ints
    n_levels: int
    steps: Floats
    adaptation: float  # The rate at which steps change, or 0.

    random: Ints
    iteration: int
    work: float
    chance: Floats  # The sum over visits of each feature's probability under the stand-in.
    visits: Floats
    interest: Floats  # The sum of its probabilities as a replacement.

    count: int  # The rows in view: all of them, or the `count` of the column `viewed`.
    viewed: int
    chosen: Ints  # The columns being moved.
    n_chosen: int
    old: Floats
    new: Floats
    mean: Floats
    point: Floats
    momentum: Floats
    root: Floats  # (K, n_chosen, BLOCK): Cholesky factors of the proposal's precision.
    scratch: Floats  # A row of M, after BLOCK more if the columns are sparse.
    gathered: Floats
    reduced: Floats
    trial: Floats
    pool: Ints
    exponents: Floats
    factors: Floats
    odds: Floats
    saved: Floats


routine_at, replica_at, sampler_at = Routine.reader(), Replica.reader(), Sampler.reader()
