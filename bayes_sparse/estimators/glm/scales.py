"""The prior scale of a term with several columns: a category, or a curve.

All the weights share one slab, so a term's own scale is set by scaling its columns. They are scaled
alike, and at first so that the term as a whole is expected to matter as much as one number. But
many levels can tell their own spread, and a slab that is far from it would rule them out. So a
term whose scale a quick fit shows clearly gets that scale (empirical Bayes). For a curve, it is the
smoothing parameter.
"""

from dataclasses import replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.estimators.glm.terms import by_design_column
from bayes_sparse.fitting.misfit import fails_to_predict
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.solve import solve
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.training_set import TrainingSet

LOG_RATIOS = np.linspace(-7, 7, 141)  # Of a term's scale to the slab's. Their prior is Normal.
RATIO_SPREAD = 1.5
CLEAR_LOG_EVIDENCE = 3.0  # A term with no effect reaches this less than once in a hundred fits.
PILOT_TOLERANCE, PILOT_ITERATIONS = 0.02, 100  # A scale that is a tenth off does no harm.
PILOT_ROWS, ROWS_PER_COLUMN = 8000, 50  # A scale that so many rows do not show is a trifle.


def scaled_as_wholes(data: TrainingSet, terms: list[Array]) -> TrainingSet:
    """With one scale for all the columns of each term, which gives it a total mean square of 1."""
    scale = data.layout.scale.copy()
    for columns in terms:
        scale[columns] = np.sqrt(data.energy[columns] @ scale[columns] ** 2)
    return _rescaled(data, scale)


def with_own_scales(
    structures: list[Regression], terms: list[Array], n_jobs: int | None
) -> TrainingSet:
    """The structures' data, in which each term has the widest scale that any of them shows."""
    data, found = structures[0].data, np.zeros(len(terms))
    options = Options("gamp", tol=PILOT_TOLERANCE, max_iter=PILOT_ITERATIONS, n_jobs=n_jobs)
    for structure in map(_thinned, structures):
        pilot = solve(structure, options)
        if not pilot.converged and fails_to_predict(structure, pilot):
            continue  # A run that went astray may have ended at any scale.
        assert pilot.model
        slab = float(np.mean(pilot.model.prior.slab_variance()))
        h, A = (by_design_column(data.layout, values) for values in (pilot.h, pilot.A))
        ratios = [_clear_ratio(h[columns].ravel(), A[columns].ravel(), slab) for columns in terms]
        found = np.maximum(found, ratios)
    scale = data.layout.scale.copy()
    for columns, ratio in zip(terms, found, strict=True):
        scale[columns] /= ratio or 1
    return _rescaled(data, scale)


def _thinned(structure: Regression) -> Regression:
    """With a random part of the rows, if they are far more than a pilot needs."""
    data = structure.data
    count = max(PILOT_ROWS, ROWS_PER_COLUMN * data.shape[1])
    if data.on_cluster or data.is_summary or len(data.rows) <= count:
        return structure
    some = np.sort(np.random.default_rng(0).choice(len(data.rows), count, replace=False))
    data = replace(data, rows=data.rows[some], weight=data.weight[some], units=data.units[some])
    return replace(structure, data=data, y=structure.y[some], offset=structure.offset[some])


def _clear_ratio(h: Array, A: Array, slab_variance: float) -> float:
    """The most probable ratio for weights that the data pull by exp(hw − Aw²/2), or else 0."""
    variance = slab_variance * np.exp(2 * LOG_RATIOS)[:, None]
    with np.errstate(all="ignore"):
        by_weight = h**2 * variance / (1 + A * variance) - np.log1p(A * variance)
    log_evidence = (by_weight.sum(axis=1) - (LOG_RATIOS / RATIO_SPREAD) ** 2) / 2
    is_clear = CLEAR_LOG_EVIDENCE < log_evidence.max() < np.inf
    return float(np.exp(LOG_RATIOS[log_evidence.argmax()])) if is_clear else 0.0


def _rescaled(data: TrainingSet, scale: Array) -> TrainingSet:
    energy = data.energy.copy()
    energy[: len(scale)] *= (data.layout.scale / scale) ** 2
    return replace(data, layout=replace(data.layout, scale=scale), energy=energy)
