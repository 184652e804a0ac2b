"""Scores and the likelihood, over the rows that a move touches."""

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at, call_at
from bayes_sparse.inference.costs import DENSE_PRODUCT, SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.parts.vectors import (
    add_multiple,
    add_row,
    copy,
    dot,
    fill,
    row_dot,
    total,
)
from bayes_sparse.inference.mcmc.selection.kernel.prior import append_feature, log_slab, set_weights
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    Change,
    FeaturePriors,
    Replica,
    RowData,
    RowFrame,
)


@routine
def view_all(rows: RowData) -> None:
    rows.count, rows.viewed = rows.M, -1


@routine
def view(rows: RowData, state: Replica, change: Change) -> RowFrame:
    """Take in view the rows that the change touches, and return the state's frame there."""
    design, j = rows.design, change.columns[0]
    if change.size > 1 or not design.is_local[j]:
        view_all(rows)
        return state.frame
    rows.count, rows.viewed = design.entries.starts[j + 1] - design.entries.starts[j], j
    indices = at(design.entries.indices, design.entries.starts[j])
    part, whole = rows.gathered, state.frame
    for i in range(rows.count):
        row = indices[i]
        part.z[i], part.log_density[i] = whole.z[row], whole.log_density[row]
        part.gradient[i], part.curvature[i] = whole.gradient[row], whole.curvature[row]
    part.log_likelihood = total(part.log_density, rows.count)
    rows.work[0] += 4 * SPARSE_PRODUCT * rows.count
    return part


@routine
def column(rows: RowData, j: int, slot: int, is_unpacked: bool) -> Floats:
    """Column j at the rows in view. A sparse one is written out in a slot, unless it is there."""
    design = rows.design
    if design.dense_at[j] >= 0:
        return at(design.dense, design.dense_at[j] * rows.M)
    if rows.viewed >= 0:
        return at(design.entries.values, design.entries.starts[j])
    x = at(rows.unpacked, slot * rows.M)
    if not is_unpacked:
        fill(x, -design.centre[j], rows.M)
        _add_entries(rows, j, 1.0, x)
    return x


@routine
def _add_entries(rows: RowData, j: int, factor: float, z: Floats) -> None:
    add_row(rows.design.entries, j, factor, z)
    rows.work[0] += SPARSE_PRODUCT * (
        rows.design.entries.starts[j + 1] - rows.design.entries.starts[j]
    )


@routine
def column_dot(rows: RowData, j: int, values: Floats, values_total: float) -> float:
    """Σ x × values, over all the rows of column j."""
    design = rows.design
    if design.dense_at[j] >= 0:
        rows.work[0] += DENSE_PRODUCT * rows.M
        return dot(at(design.dense, design.dense_at[j] * rows.M), values, rows.M)
    rows.work[0] += SPARSE_PRODUCT * (design.entries.starts[j + 1] - design.entries.starts[j])
    return row_dot(design.entries, j, values) - design.centre[j] * values_total


@routine
def move_to(
    rows: RowData,
    state: Replica,
    change: Change,
    source: RowFrame,
    was: Floats,
    now: Floats,
    to: RowFrame,
) -> float:
    """The frame `to` is `source`, with the change's weights moved. Returns its log likelihood."""
    design, K = rows.design, rows.K
    for k in range(K):
        z, shift = at(to.z, k * rows.M), 0.0
        copy(at(source.z, k * rows.M), z, rows.count)
        for c in range(change.size):
            j, step = change.columns[c], now[c * K + k] - was[c * K + k]
            if step != 0 and design.dense_at[j] < 0 and rows.viewed < 0:
                shift -= step * design.centre[j]
                _add_entries(rows, j, step, z)
            elif step != 0:
                add_multiple(column(rows, j, 0, True), step, z, rows.count)
                rows.work[0] += DENSE_PRODUCT * rows.count
        for i in range(rows.count if shift else 0):
            z[i] += shift
    call_at(rows.likelihood.evaluate, rows, state, to)
    return to.log_likelihood


@routine
def intercept_gain(rows: RowData, prior: FeaturePriors, state: Replica, w: float) -> float:
    """Moving a local column's weight to w moves the centred intercept, and so its prior."""
    j, intercept = rows.viewed, rows.design.intercept
    if j < 0 or intercept < 0:
        return 0.0
    before = state.w[intercept]
    after = before + rows.design.centre[j] * (w - state.w[j])
    return log_slab(prior, state, intercept, after) - log_slab(prior, state, intercept, before)


@routine
def commit(rows: RowData, state: Replica, change: Change, frame: RowFrame, w: Floats) -> None:
    """Make a frame of the rows in view, and w as the change's weights, the state's own."""
    whole, design, j = state.frame, rows.design, rows.viewed
    if j < 0:
        copy(frame.z, whole.z, rows.K * rows.M)
        copy(frame.gradient, whole.gradient, rows.K * rows.M)
        copy(frame.curvature, whole.curvature, rows.K * rows.M)
        copy(frame.log_density, whole.log_density, rows.M)
        whole.log_likelihood = frame.log_likelihood
        rows.work[0] += 4 * DENSE_PRODUCT * rows.K * rows.M
    else:
        indices = at(design.entries.indices, design.entries.starts[j])
        for i in range(rows.count):
            row = indices[i]
            whole.z[row], whole.log_density[row] = frame.z[i], frame.log_density[i]
            whole.gradient[row], whole.curvature[row] = frame.gradient[i], frame.curvature[i]
        whole.log_likelihood += frame.log_likelihood - rows.gathered.log_likelihood
        if design.intercept >= 0:
            state.w[design.intercept] += design.centre[j] * (w[0] - state.w[j])
    set_weights(state, change, w, rows.K)


@routine
def rebuild(rows: RowData, prior: FeaturePriors, state: Replica, change: Change) -> None:
    """The frame from the weights alone, which drops the rounding errors of many updates."""
    view_all(rows)
    change.size = 0
    for a in range(state.n_active):
        append_feature(change, prior, state, state.active[a])
    for k in range(rows.K):
        copy(rows.likelihood.offset, at(state.frame.z, k * rows.M), rows.M)
    move_to(rows, state, change, state.frame, change.zeros, change.new, state.frame)
