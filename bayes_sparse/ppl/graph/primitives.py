"""JAX's common primitives in NumPy. Each takes the operands, then JAX's parameters by name."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from bayes_sparse._runtime.arrays import Array

Settings = Any  # A primitive's other parameters, of JAX's private types.


def _broadcast_in_dim(
    x: Array, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Settings
) -> Array:
    placed = [1] * len(shape)
    for axis, size in zip(broadcast_dimensions, x.shape, strict=True):
        placed[axis] = size
    return np.broadcast_to(x.reshape(placed), shape)


def _iota(*, shape: Sequence[int], dimension: int, **_: Settings) -> Array:
    counts = np.arange(shape[dimension])
    return _broadcast_in_dim(counts, shape=shape, broadcast_dimensions=[dimension])


def _slice(
    x: Array, *, start_indices: Settings, limit_indices: Settings, strides: Settings
) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _window(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> tuple[slice, ...]:
    firsts = np.clip(np.array(starts, dtype=int), 0, np.subtract(x.shape, sizes))
    return tuple(map(slice, firsts, firsts + sizes))


def _dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_window(x, starts, update.shape)] = update
    return result


def _pad(x: Array, value: Array, *, padding_config: Sequence[tuple[int, int, int]]) -> Array:
    for axis, (low, high, between) in enumerate(padding_config):
        places = low + np.arange(x.shape[axis]) * (between + 1)
        length = low + high + max(x.shape[axis] * (between + 1) - between, 0)
        x = np.moveaxis(x, axis, 0)
        padded, kept = np.full((length, *x.shape[1:]), value), (places >= 0) & (places < length)
        padded[places[kept]] = x[kept]
        x = np.moveaxis(padded, 0, axis)
    return x


def addressed(
    shape: Sequence[int], indices: Array, numbers: Settings, sizes: Sequence[int]
) -> tuple[Array, Array]:
    """Where a gather reads or a scatter writes: flat positions, and whether each was in range.

    Both kinds of dimension numbers list the same five things in the same order.
    """
    window_axes, collapsed, mapped, batched, index_batched = numbers
    batch, strides = indices.shape[:-1], np.cumprod([1, *shape[:0:-1]])[::-1]
    first, is_inside = np.zeros(batch, dtype=int), np.ones(batch, dtype=bool)
    for k, axis in enumerate(mapped):
        start = np.clip(indices[..., k].astype(int), 0, shape[axis] - sizes[axis])
        first, is_inside = first + start * strides[axis], is_inside & (start == indices[..., k])
    for axis, index_axis in zip(batched, index_batched, strict=True):
        first = first + _iota(shape=batch, dimension=index_axis) * strides[axis]
    for axis in range(len(shape)):
        if axis not in (*collapsed, *batched):
            first = np.add.outer(first, np.arange(sizes[axis]) * strides[axis])
            is_inside = is_inside[..., None]
    trailing = range(len(batch), np.ndim(first))
    is_inside = np.broadcast_to(is_inside, np.shape(first))
    return np.moveaxis(first, trailing, window_axes), np.moveaxis(is_inside, trailing, window_axes)


def _gather(x: Array, indices: Array, *, mode: Settings, fill_value: float, **p: Settings) -> Array:
    places, is_inside = addressed(x.shape, indices, p["dimension_numbers"], p["slice_sizes"])
    values = x.ravel()[places]
    return np.where(is_inside, values, fill_value) if mode.name == "FILL_OR_DROP" else values


def scattered(
    shape: Sequence[int], indices: Array, updates: Array, **p: Settings
) -> tuple[Array, Array]:
    """The flat positions that a scatter writes to, and the update for each."""
    window_axes, inserted, _, batched, _ = numbers = p["dimension_numbers"]
    window = iter(updates.shape[axis] for axis in window_axes)
    sizes = [1 if axis in (*inserted, *batched) else next(window) for axis in range(len(shape))]
    places, is_inside = addressed(shape, indices, numbers, sizes)
    kept = is_inside | (p["mode"].name == "CLIP")
    return places[kept], updates[kept]


def _scatter(combine: Callable[[Array, Array, Array], None]) -> Callable[..., Array]:
    def scatter(x: Array, indices: Array, updates: Array, **p: Settings) -> Array:
        result = x.flatten()
        combine(result, *scattered(x.shape, indices, updates, **p))
        return result.reshape(x.shape)

    return scatter


def as_matrices(a: Array, b: Array, numbers: Settings) -> tuple[Array, Array]:
    """The operands of a dot product as (batch, rows, inner) and (batch, inner, columns)."""

    def arranged(x: Array, inner: Sequence[int], batch: Sequence[int]) -> Array:
        groups = batch, [k for k in range(x.ndim) if k not in (*inner, *batch)], inner
        sizes = [int(np.prod([x.shape[k] for k in group])) for group in groups]
        return x.transpose([k for group in groups for k in group]).reshape(sizes)

    (a_inner, b_inner), (a_batch, b_batch) = numbers
    return arranged(a, a_inner, a_batch), arranged(b, b_inner, b_batch).swapaxes(1, 2)


def _dot_general(a: Array, b: Array, *, dimension_numbers: Settings, **p: Settings) -> Array:
    a, b = (x.astype(p["preferred_element_type"] or x.dtype, copy=False) for x in (a, b))
    return np.matmul(*as_matrices(a, b, dimension_numbers))


def _triangular_solve(a: Array, b: Array, *, left_side: bool, lower: bool, **p: Settings) -> Array:
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(a.shape[-1]), 1.0, a) if p["unit_diagonal"] else a
    a = a.mT if p["transpose_a"] else a
    return np.linalg.solve(a, b) if left_side else np.linalg.solve(a.mT, b.mT).mT


def _divide(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _plain(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands, **_: function(*operands)


def _reduction(function: np.ufunc) -> Callable[..., Array]:
    return lambda x, *, axes, **_: function.reduce(x, axis=tuple(axes))


def _accumulation(function: np.ufunc) -> Callable[..., Array]:
    def accumulate(x: Array, *, axis: int, reverse: bool) -> Array:
        flipped = (axis,) * reverse
        return np.flip(function.accumulate(np.flip(x, flipped), axis), flipped)

    return accumulate


# These only move numbers about, so they serve as well for the names of a graph's nodes.
REARRANGING: dict[str, Callable[..., Array | list[Array]]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": lambda x, *, dimensions, **_: x.transpose(dimensions) if dimensions else x,
    "squeeze": _plain(lambda x: x),  # Every result is then given the shape that JAX expects.
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "tile": lambda x, *, reps: np.tile(x, reps),
    "slice": _slice,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, *, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "pad": _pad,
    "gather": _gather,
    "scatter": _scatter(np.put),
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x, starts, slice_sizes)],
    "dynamic_update_slice": _dynamic_update_slice,
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases, mode="clip"),
    "copy": _plain(lambda x: x),
    "device_put": lambda *parts, **_: list(parts),
}
_SAME_NAME = "add abs sign floor ceil sqrt cbrt exp exp2 expm1 log log1p sin cos tan tanh square"
_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{"sub": np.subtract, "mul": np.multiply, "div": _divide, "rem": np.fmod, "neg": np.negative},
    **{"max": np.maximum, "min": np.minimum, "pow": np.power, "add_any": np.add},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal, "is_finite": np.isfinite},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"atan": np.arctan, "atanh": np.arctanh, "sinh": np.sinh, "cosh": np.cosh},
    **{"logistic": special.expit, "lgamma": special.gammaln, "digamma": special.digamma},
    **{"erf": special.erf, "erfc": special.erfc, "erf_inv": special.erfinv},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "polynomial": lambda x, *coefficients: reduce(lambda p, c: p * x + c, coefficients[::-1]),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "convert_element_type": lambda x: x,
    "stop_gradient": lambda x: x,
}
IN_NUMPY: dict[str, Callable[..., Array | list[Array]]] = {
    **REARRANGING,
    **{name: _plain(function) for name, function in _ELEMENTWISE.items()},
    "integer_pow": lambda x, *, y: x**y,
    "bitcast_convert_type": lambda x, *, new_dtype: x.view(new_dtype),
    "iota": _iota,
    "dot_general": _dot_general,
    "scatter-add": _scatter(np.add.at),
    "reduce_sum": _reduction(np.add),
    "reduce_prod": _reduction(np.multiply),
    "reduce_max": _reduction(np.maximum),
    "reduce_min": _reduction(np.minimum),
    "reduce_and": _reduction(np.bitwise_and),
    "reduce_or": _reduction(np.bitwise_or),
    "cumsum": _accumulation(np.add),
    "cumprod": _accumulation(np.multiply),
    "cholesky": _plain(np.linalg.cholesky),
    "triangular_solve": _triangular_solve,
}
