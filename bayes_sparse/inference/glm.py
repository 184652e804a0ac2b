"""Solve a generalised linear model whose hyperparameters are all fixed."""

from collections.abc import Sequence

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.inference.design import Layout, build_design
from bayes_sparse.inference.engine import run
from bayes_sparse.inference.ep import EP
from bayes_sparse.inference.gamp import SweptGAMP
from bayes_sparse.inference.posterior import Posterior
from bayes_sparse.inference.problem import Model, PriorBlock, Problem
from bayes_sparse.models.likelihoods.base import Likelihood

__all__ = ["PriorBlock", "solve_glm"]


def solve_glm(
    X: Matrix,
    y: Array,
    blocks: Sequence[PriorBlock],
    likelihood: Likelihood,
    *,
    offset: Array | None = None,
    engine: str = "auto",
    seed: int = 0,
) -> Posterior:
    """The posterior of w, where y follows `likelihood` at Xw + offset. Binary y is ±1."""
    rows = X.shape[0]
    shift = np.zeros(rows) if offset is None else np.array(np.broadcast_to(offset, rows), float)
    design = build_design(X, Layout.unchanged(X.shape[1]))
    problem = Problem(design, np.array(y, dtype=float), np.ones(rows), shift)
    model = Model(tuple(blocks), likelihood)
    with single_threaded_blas():
        solver = SweptGAMP(problem, seed) if engine == "gamp" else EP(problem)
        return run(solver, model, tol=1e-3, max_iter=300).posterior()
