"""A block's weights given everything else, under the quadratic approximation: a Normal.

With its precision LLᵀ, u = Lᵀ(weights − mean) is nearly standard Normal whatever the scales are.
"""

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats
from bayes_sparse.inference.mcmc.scales.kernel import cholesky
from bayes_sparse.inference.mcmc.scales.kernel.density import set_beta
from bayes_sparse.inference.mcmc.scales.kernel.records import Block, Joint, Point, Root
from bayes_sparse.inference.mcmc.scales.kernel.vectors import clear, copy, row_dot


@routine
def factor(chain: Joint, b: Block) -> float:
    """Fill the block's root for the present coefficients, and return log det L."""
    columns, point, e, g = chain.state.columns, chain.state.point, b.envelope, b.curvature
    lower, centre, c, pairs, values = (
        b.root.lower,
        b.root.centre,
        columns.coefficient,
        g.pairs,
        g.values,
    )
    clear(lower, e.n_stored)
    for i in range(e.n):
        lower[e.base[i] + i], centre[i] = point.precision[b.places[i]], 0.0
    for k in range(g.n_pairs):
        lower[pairs[3 * k + 2]] += c[pairs[3 * k]] * c[pairs[3 * k + 1]] * values[k]
    set_beta(columns, point)
    for k in range(g.outside.count):
        own = g.columns[k]
        centre[g.row_of[k]] += c[own] * (g.pull[own] - row_dot(g.outside, k, columns.beta))
    chain.factorings += 1
    return cholesky.factor(e, b.root)


@routine
def exchange(one: Root, other: Root) -> None:
    one.lower, other.lower = other.lower, one.lower
    one.inverse_diagonal, other.inverse_diagonal = other.inverse_diagonal, one.inverse_diagonal
    one.centre, other.centre = other.centre, one.centre


@routine
def whiten(p: Point, b: Block) -> None:
    """u from v."""
    for i in range(b.envelope.n):
        b.solved[i] = p.v[b.places[i]]
    cholesky.whiten(b.envelope, b.root, b.solved, b.u)


@routine
def colour(p: Point, b: Block, u: Floats, share: float) -> None:
    """v from this share of u."""
    n, solved, centre, v, places = b.envelope.n, b.solved, b.root.centre, p.v, b.places
    for i in range(n):
        solved[i] = share * u[i] + centre[i]
    cholesky.solve_upper(b.envelope, b.root, solved)
    for i in range(n):
        v[places[i]] = solved[i]


@routine
def keep_slope(chain: Joint, is_known: int) -> None:
    columns, chain.has_slope = chain.state.columns, is_known
    copy(columns.slope, chain.kept_slope, is_known * (columns.count + chain.state.point.n_direct))
