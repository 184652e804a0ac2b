"""Solve a generalised linear model whose hyperparameters are all fixed."""

from collections.abc import Sequence

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.inference.engine import Engine, Fit, run
from bayes_sparse.inference.ep.engine import EP, FIRST_UNRELIABLE_STAGE, EPState
from bayes_sparse.inference.gamp.swept import SweptGAMP
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.design import Layout, build_design
from bayes_sparse.structure.problem import Model, PriorBlock, Problem

TOLERANCE = 3e-3
MAX_ITER = 1000
# One EP iteration within these limits takes about a tenth of a second and 300 MB at most.
EP_PRODUCTS = 5e8
EP_ENTRIES = 1e7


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
        for solver in engines_for(problem, engine, seed):
            fit = run(solver, model, tol=TOLERANCE, max_iter=MAX_ITER)
            if fit.converged:
                break
    return fit.posterior(doubts_about(fit))


def engines_for(problem: Problem, engine: str, seed: int) -> list[Engine]:
    """The engines to try in turn. "auto" is EP where that is affordable, and then GAMP."""
    if engine not in ("auto", "gamp", "ep"):
        raise ValueError(f"engine must be 'auto', 'gamp' or 'ep', not {engine!r}.")
    gamp = SweptGAMP(problem, seed)
    if engine == "ep":
        return [EP(problem)]
    return (
        [EP(problem), gamp]
        if engine == "auto" and ep_is_affordable(*problem.design.shape)
        else [gamp]
    )


def ep_is_affordable(rows: int, columns: int) -> bool:
    return rows * columns <= EP_ENTRIES and rows * columns * min(rows, columns) <= EP_PRODUCTS


def doubts_about(fit: Fit) -> tuple[str, ...]:
    """What the run itself shows to be wrong, in words."""
    if not fit.converged:
        last = fit.history["change"][-1]
        cause = "its numbers overflowed" if np.isnan(last) else f"its last change was {last:.2g}"
        return (f"{fit.engine.name.upper()} did not converge in {fit.n_iter} iterations: {cause}.",)
    if isinstance(fit.state, EPState) and fit.state.pace.stage >= FIRST_UNRELIABLE_STAGE:
        return (
            "Several different sets of correlated features explain the data about equally well, "
            "and EP could describe only one. Its inclusion probabilities and error bars are "
            "overconfident; predictions are less affected. Use MCMC, or a less sparse prior.",
        )
    return ()
