"""An estimator's posterior as ArviZ data, with the groups that checks and comparisons read."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.diagnostics import arviz_data
from bayes_sparse.diagnostics.fitted_rows import Groups, drawn_scores, row_groups
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.draws import as_sample
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.ppl.estimator_model import Observed
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.results.naming import Naming
from bayes_sparse.structure.hyperprior_text import with_hyperprior
from bayes_sparse.symbolic.expression import Expression, evaluate

# ArviZ's arrays are dense, so a wide model gets fewer draws: about 100 MB of them.
MOST_ENTRIES, FEWEST_DRAWS = 12_000_000, 200


def to_arviz(
    fitted: Fitted, score: int | None, draws: int, seed: int, rows: Observed | None
) -> arviz_data.ArviZData:
    """At most `draws` draws in all, of one score's weights or else of a joint model's."""
    posterior, own = fitted.posterior_of(score or 0)
    assert posterior.model
    naming = Naming.of(fitted)
    count = min(draws, most_draws(naming, posterior.model.likelihood.n_scores))
    sample = as_sample(posterior, count, rng := np.random.default_rng(seed))
    sample = sample.at_most(count) if count >= sample.n_chains else sample.thinned(1, count)
    has_rows = fitted.training_range is not None
    groups = {"log_prior": _log_prior(posterior, sample, fitted.hyperprior if has_rows else "")}
    background = None
    if rows:
        scores = drawn_scores(
            posterior, sample, naming, rows, _are_training_rows(fitted, rows), rng
        )
        groups |= row_groups(posterior.model.likelihood, sample, scores, rows, seed)
        if scores.background and rows.kinship is None:
            background = scores.background.weights.reshape(sample.size, -1)
    return exported(posterior, sample, naming, None if score is None else own, groups, background)


def _are_training_rows(fitted: Fitted, rows: Observed) -> bool:
    """As far as their number and the means of their columns can tell."""
    layout = fitted.layout
    means = (rows.weight @ rows.design / rows.weight.sum())[layout.columns]
    is_alike = np.isclose(means, layout.centre, atol=1e-6 * layout.scale) | (layout.centre == 0)
    has_outcomes = rows.y is not None or rows.risk_sets is not None
    return has_outcomes and len(rows.weight) == fitted.n_rows and bool(is_alike.all())


def most_draws(naming: Naming, n_scores: int) -> int:
    return max(FEWEST_DRAWS, MOST_ENTRIES // (len(naming.columns) * n_scores))


def exported(
    posterior: Posterior,
    sample: Sample,
    naming: Naming,
    score: int | None = None,
    groups: Groups | None = None,
    background: Array | None = None,
) -> arviz_data.ArviZData:
    """Draws in the user's units and column order. Columns that the layout left out are 0.

    `background` has draws of the first term's dense part. Without them, each weight's is drawn by
    itself.
    """
    assert posterior.model
    n_scores = posterior.model.likelihood.n_scores
    scores = range(n_scores) if score is None else [score]
    by_class = ["class"] * (len(scores) > 1)
    weights = naming.in_units(_with_background(posterior, sample, background)).weights

    def site(places: Array, weights: Matrix = weights) -> Array:
        entries = np.add.outer(scores, n_scores * places)
        values = weights[:, entries.ravel()].toarray()
        values[:, entries.ravel() < 0] = 0
        return values.reshape(-1, *entries.shape[not by_class :])

    sites = dict(sample.hyperparameters)
    dims = {"y": ["row"], "sample_weight": ["row"], "offset": ["row"], "intercept": by_class}
    coords: dict[str, Any] = {"class": naming.response.classes} if by_class else {}
    for name, columns in naming.sites.items():
        axis = "feature" if name == "w" else f"{name.partition('_')[2]}_level"
        sites[name], dims[name] = site(naming.places[columns]), [*by_class, axis]
        coords[axis] = naming.columns[columns]
    if naming.layout.intercept:
        sites["intercept"] = site(np.array(len(naming.layout.columns)))
    attrs = {
        "inference_method": posterior.engine,
        "converged": int(posterior.converged),
        "draws_are": posterior.convergence.describe(sample.size),
        "weights_site": "w",
        "change_per_iteration": posterior.convergence.history.get("change", np.zeros(0)),
    }
    if posterior.model.prior.has_spike:
        is_in: Any = site(naming.places[naming.sites["w"]], sample.weights != 0)
        is_in = is_in.any(axis=1) if by_class else is_in
        sites["included"], dims["included"] = is_in.view(np.int8), ["feature"]
        attrs["indicator_site"] = "included"
    if posterior.background:
        attrs["background_share"] = posterior.background.share

    groups = {"posterior": {"w": sites.pop("w"), **sites}, **(groups or {})}
    for group in groups.keys() - {"observed_data", "constant_data"}:
        groups[group] = {
            name: values.reshape(sample.n_chains, -1, *values.shape[1:])
            for name, values in groups[group].items()
        }
    return arviz_data.build(groups, dims, coords, attrs)


def _with_background(posterior: Posterior, sample: Sample, draws: Array | None) -> Sample:
    background = posterior.background
    if not background or background.duals is not None:  # A kinship adds nothing to the weights.
        return sample
    if draws is None:
        draws = np.random.default_rng(0).standard_normal(sample.weights.shape)
        draws *= np.sqrt(background.variance)
        draws += background.mean
    dense = sparse.csr_array(draws)
    dense.resize(sample.weights.shape)
    return replace(sample, weights=dense + sample.weights)


def _log_prior(posterior: Posterior, sample: Sample, hyperprior: str) -> dict[str, Array]:
    """Up to constants, and without a background. Hyperparameters count if they were sampled."""
    assert posterior.model
    model, position, densities = posterior.model, tuple[Expression, ...](), {}
    if sample.hyperparameters:
        if not hyperprior:
            return {}
        symbolic, hyperparameters, _ = with_hyperprior(model, hyperprior)
        if sample.positions.shape[1] == hyperparameters.size:
            model, position = symbolic, hyperparameters.position
            densities["hyperparameters"] = hyperparameters.log_density(sample.positions.T)
    if type(model.prior).log_slab is Prior.log_slab:  # Its local scales were not kept.
        return densities

    total, weight = np.zeros(sample.size), Expression()
    for term, (prior, span) in zip(model.terms, model.spans(), strict=True):
        stored = sample.weights[:, span].tocoo()
        at = dict(zip(position, sample.positions[stored.row].T, strict=False))
        if prior.slab.symbolic:
            (slabs,) = evaluate([prior.log_slab(weight)], {weight: stored.data, **at})
        else:
            own = {name: x[stored.col] for name, x in prior.slab.by_column().items()}
            slabs = replace(prior.slab, **own).log_slab(stored.data)
        total += np.bincount(stored.row, slabs, sample.size)
        if prior.has_spike and term.size:
            starts = np.arange(term.size) if term.starts is None else term.starts
            at = dict(zip(position, sample.positions.T[..., None], strict=False))
            chance = evaluate([prior.inclusion], at)[0] if position else prior.inclusion
            if term.odds is not None:
                chance = expit(logit(chance) + np.log(term.odds))
            chance = np.broadcast_to(chance, (sample.size, term.size))[:, starts]
            is_in = (sample.weights[:, span.start + starts] != 0).toarray()
            total += np.log(np.where(is_in, chance, 1 - chance)).sum(axis=1)
    return {"w": total, **densities}
