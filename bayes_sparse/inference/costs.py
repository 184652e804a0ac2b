"""The one unit of cost: a predicted second of one core.

Work is counted and never timed, so that a seed gives the same answer under any load. The figures
are rounded from times on one server processor, and only their order of magnitude matters.
"""

MATRIX_PRODUCT = 0.05e-9  # A multiplication and an addition, inside BLAS or a float32 tile.
DENSE_PRODUCT = 0.15e-9  # The same, in a loop over a vector.
SPARSE_PRODUCT = 1e-9  # The same, through an index.
SPECIAL_FUNCTION = 1.5e-9  # An exponential or a logarithm, in a loop over a vector.
SCALAR_STEP = 10e-9  # A random number, a lone logarithm, or a call.
