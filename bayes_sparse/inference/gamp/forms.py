"""The forms of GAMP that suit a regression."""

from collections.abc import Iterator
from dataclasses import replace

from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import option
from bayes_sparse.inference.engine import Engine
from bayes_sparse.inference.gamp.blocks import LocalBlocks
from bayes_sparse.inference.gamp.parallel import ParallelGAMP
from bayes_sparse.inference.gamp.swept import ProfiledGAMP, SweptGAMP
from bayes_sparse.structure.regression import Regression


def gamp_forms(
    regression: Regression, weight: Array | None, backend: str, seed: int, n_jobs: int | None
) -> Iterator[Engine]:
    """Best first, each built only when it is asked for. `weight` replaces the rows' own."""
    data, model = regression.data, regression.model
    vectors = (regression.y, data.weight if weight is None else weight, regression.offset)
    is_joint = model.likelihood.n_scores > 1
    reports_rows = bool(model.likelihood.symbolic)
    if model.likelihood.coupling:
        yield ProfiledGAMP(replace(regression.block, weight=vectors[1]), seed)
        return
    if data.on_cluster:
        from bayes_sparse.inference.gamp.on_dask import DaskBlocks

        yield ParallelGAMP(DaskBlocks(data.blocks(*vectors), n_rows=len(data.rows)), reports_rows)
        return
    if backend == "jax":
        from bayes_sparse.inference.gamp.on_jax import DeviceBlock, device_design

        if sparse.issparse(data.X):
            raise ValueError(
                f"{option('backend', 'jax')} takes dense X. Use {option('backend', 'numba')} for "
                "sparse X."
            )
        if backend not in data.copies:
            data.copies[backend] = device_design(data.X, data.layout, data.rows)
        yield ParallelGAMP(DeviceBlock(data.copies[backend], *vectors), reports_rows)
        return
    if is_joint:
        yield ParallelGAMP(LocalBlocks(data.blocks(*vectors), n_jobs), reports_rows)
        return
    # Only sweeps can handle max-sum at a corner, and with few rows parallel steps seldom settle.
    is_tall = len(data.bounds) > 2 and data.shape[0] >= data.shape[1]
    if is_tall and (model.likelihood.smooth or not model.max_sum):
        yield ParallelGAMP(LocalBlocks(data.blocks(*vectors), n_jobs), reports_rows)
    problem = regression.block
    yield SweptGAMP(problem if weight is None else replace(problem, weight=weight), seed)
