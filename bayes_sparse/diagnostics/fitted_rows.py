"""The groups of ArviZ data that have an entry for each row, under an estimator's posterior."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.diagnostics.background_draws import RidgeDraws, ridge_draws
from bayes_sparse.models.declaration import as_dense
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.models.likelihoods.cox import Cox
from bayes_sparse.models.likelihoods.risk_sets import relative_risk
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import NewRows
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.ppl.estimator_model import Observed, kinship_root
from bayes_sparse.results.naming import Naming
from bayes_sparse.structure.block import Block

_BYTES_FOR_A_ROW = 48  # In each draw: its score, log likelihood and prediction, and JAX's copies.

Groups = dict[str, dict[str, Array]]


class Scores(NamedTuple):
    z: Array  # (draws, rows, scores)
    # Where a background was drawn given these rows: with the scores last in each array.
    background: RidgeDraws | None = None


def drawn_scores(
    posterior: Posterior,
    sample: Sample,
    naming: Naming,
    rows: Observed,
    are_training_rows: bool,
    rng: np.random.Generator,
) -> Scores:
    assert posterior.model
    model, n_scores = posterior.model, posterior.model.likelihood.n_scores
    size = float(_BYTES_FOR_A_ROW * len(rows.weight) * sample.size * n_scores)
    require_memory(size, f"Keeping {sample.size} draws for each row", "Pass a smaller draws=.")
    design = NewRows(rows.design, naming.layout, kinship=rows.kinship)
    z = np.stack([design.times(sample.weights[:, k::n_scores].T).T for k in range(n_scores)], -1)
    z += naming.response.centre + rows.offset[:, None]
    if not posterior.background:
        return Scores(z)
    shift, variance = design.of_background(posterior)
    if not are_training_rows:
        return Scores(z + shift.T + np.sqrt(variance)[:, None] * rng.standard_normal(z.shape))

    if rows.kinship is None:
        columns = design.stored[:, : model.terms[0].size // n_scores]
        columns = as_dense(columns) - design.centre[: columns.shape[1]]
    else:
        columns = kinship_root(rows.kinship)
    centre = z.mean(axis=0).T + shift
    likelihood = Cox(rows.risk_sets) if rows.risk_sets else model.likelihood
    block = Block(None, _engines_outcome(likelihood, rows), rows.weight, np.zeros(len(rows.weight)))
    _, slopes, curvatures = block.derivatives(likelihood, centre)
    peaks = centre + np.divide(slopes, curvatures, out=0 * centre, where=curvatures > 0)
    curvatures = np.divide(curvatures, rows.weight, out=0 * centre, where=rows.weight > 0)
    scale = sample.hyperparameters.get("background_scale", np.full(sample.size, model.background))
    sharpness = np.ones(sample.size)
    if likelihood.is_gaussian and "noise_scale" in sample.hyperparameters:
        sharpness = sample.hyperparameters["noise_scale"] ** -2 / likelihood.noise_precision
    by_draw = scale[:, None], sharpness[:, None]
    by_score = [
        ridge_draws(columns, peaks[k] - z[..., k], curvatures[k], rows.weight, *by_draw, rng)
        for k in range(n_scores)
    ]
    background = RidgeDraws(*(np.stack(each, -1) for each in zip(*by_score, strict=True)))
    return Scores(z + background.scores, background)


def row_groups(
    likelihood: Likelihood, sample: Sample, scores: Scores, rows: Observed, seed: int
) -> Groups:
    """A row of weight k has the log likelihood of one of its k copies."""
    z = scores.z if likelihood.n_scores > 1 else scores.z[..., 0]
    if sets := rows.risk_sets:  # Each event has its term of the partial likelihood.
        has_rivals = sets.totals(1.0 * (rows.weight > 0) + 1e-9)[sets.left] > 1.5
        events = np.flatnonzero(sets.event * rows.weight * has_rivals)  # Any other's term is 0.
        terms = [
            np.log(risk[events]) + sets.hazard(risk, rows.weight).log_rate[sets.left[events]]
            for risk in map(relative_risk, z)
        ]
        return {"log_likelihood": {"y": np.array(terms)}, "observed_data": {"y": events}}

    def of_draw(key: Any, z: Any, parameters: dict[str, Any]) -> tuple[Any, Any]:
        outcome = replace(likelihood, **parameters).distribution(z)
        return outcome.sample(key), None if rows.y is None else outcome.log_prob(rows.y)

    with double_precision():
        keys = jax.random.split(jax.random.key(seed), sample.size)
        drawn, densities = jax.jit(jax.vmap(of_draw))(keys, z, _drawn(likelihood, sample))
    if scores.background:
        densities = _given_the_other_rows(likelihood, sample, scores, rows)
    groups = {"posterior_predictive": {"y": np.array(drawn)}, "constant_data": {}}
    if rows.y is not None:
        groups |= {"log_likelihood": {"y": np.array(densities)}, "observed_data": {"y": rows.y}}
    if np.any(rows.weight != 1):
        groups["constant_data"]["sample_weight"] = rows.weight
    if rows.offset.any():
        groups["constant_data"]["offset"] = rows.offset
    return groups


def _given_the_other_rows(
    likelihood: Likelihood, sample: Sample, scores: Scores, rows: Observed
) -> Array:
    """Each row's log likelihood with the background integrated out (Bürkner and others 2021).

    A row has much say in its own background, so importance sampling could not leave it out.
    """
    assert scores.background
    _, own, mean, variance = scores.background
    y, parameters, densities = _engines_outcome(likelihood, rows), _drawn(likelihood, sample), []
    for d, z in enumerate(scores.z - own + mean):
        drawn = replace(likelihood, **{name: x[d] for name, x in parameters.items()})
        z = z.T if likelihood.n_scores > 1 else z[:, 0]
        densities.append(drawn.moments(y, z, variance[d].mean(axis=1))[0])
    return np.array(densities)


def _engines_outcome(likelihood: Likelihood, rows: Observed) -> Array:
    y = np.zeros(len(rows.weight)) if rows.y is None else rows.y.astype(float)
    return 2 * y - 1 if isinstance(likelihood, BinaryLikelihood) else y


def _drawn(likelihood: Likelihood, sample: Sample) -> dict[str, Array]:
    """The draws of those of its parameters that were sampled. A list's entries are numbered."""
    draws, parameters = sample.hyperparameters, {}
    for name in likelihood.domains:
        site = likelihood.site_names.get(name, name)
        entries = [f"{site}_{k}" for k in range(np.size(getattr(likelihood, name)))]
        if site in draws:
            parameters[name] = draws[site]
        elif entries[0] in draws:
            parameters[name] = np.column_stack([draws[entry] for entry in entries])
    return parameters
