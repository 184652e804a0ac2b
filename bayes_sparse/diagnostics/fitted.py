"""Checking an estimator's fit against MCMC."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse._runtime.wording import option
from bayes_sparse.diagnostics.comparison import (
    PREDICTING_DRAWS,
    check_predictions,
    compare,
    separates,
)
from bayes_sparse.diagnostics.fitted_data import exported, most_draws
from bayes_sparse.diagnostics.report import Check, Report
from bayes_sparse.diagnostics.validation import Side, fast_draws, reference_seed, verdict_on
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy.regression import BUDGET
from bayes_sparse.fitting.solve import solve
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.posterior.draws import as_sample
from bayes_sparse.posterior.posterior import Background, Posterior
from bayes_sparse.posterior.prediction import NewRows
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.ppl import mcmc
from bayes_sparse.ppl.binding import bind
from bayes_sparse.ppl.estimator_model import EstimatorModel, Observed
from bayes_sparse.ppl.recognition.effects import some_rows
from bayes_sparse.results.assembly import FitPlan
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.results.naming import Naming, has_kinship
from bayes_sparse.structure.regression import Regression


def validate(
    fitted: Fitted,
    k: int,
    plan: FitPlan,
    options: Options,
    limits: tuple[int, int],
    seed: int,
    draws: int | None,
    rows: Callable[[Naming], Observed],
) -> Report:
    """Check posterior k against MCMC. `plan` and `options` are those of a fit to the given rows.

    Up to `limits` rows and features, the reference is NumPyro's.
    """
    if fitted.schema.factors and not plan.schema.factors:
        raise ValueError(
            f"The model was fitted with groups. Pass the same {option('groups')} to validate."
        )
    if has_kinship(fitted) != (plan.regressions[k].kinship is not None):
        raise ValueError(f"Pass validate the same {option('kinship')} that fit was given, if any.")
    posterior, regression, notes = fitted.posteriors[k], plan.regressions[k], []
    old, new = fitted.layout, regression.data.layout
    if plan.response.is_matched:  # Its design is centred within sets, and may be negated.
        centre = old.centre if len(old.centre) == len(new.centre) else new.centre
        new = replace(new, centre=centre, scale=np.abs(new.scale))
    naming = Naming.of(fitted)
    is_same = np.array_equal(old.columns, new.columns) and all(
        np.allclose(was, now, rtol=1e-6, atol=1e-6 * old.scale)
        for was, now in ((old.centre, new.centre), (old.scale, new.scale))
    )
    if not is_same:
        notes.append(
            "These are not the rows and weights of the fit, so the verdict is about a new fit to "
            "them. To check the fitted posterior, pass what fit was given."
        )
        posterior, naming = solve(regression, options), Naming(plan.schema, new, plan.response)
    assert posterior.model
    is_averaged = posterior.engine == "gibbs" or posterior.is_averaged or regression.n_stated
    if not is_averaged or options.tuning != "auto":
        tuned = regression.as_tuned(posterior.model)
        if tuned.hyperparameters.size < regression.hyperparameters.size:
            notes.append("Both are at the tuned prior_ and likelihood_.")
        regression = tuned
    options = replace(options, engine="gibbs", backend="numba", tuning="auto", tol=None)
    options = replace(options, max_iter=None, seed=reference_seed(seed), draws=draws)
    is_small = regression.data.shape[0] <= limits[0] and len(new.columns) <= limits[1]
    if is_small:
        own = Naming(plan.schema, new, plan.response)
        exact, description = _by_numpyro(regression, posterior, own, rows(own), options)
    else:
        exact = solve(regression, options)
        assert exact.sample
        description = exact.convergence.describe(exact.sample.size)
    notes.insert(0, f"Reference: {description}.")
    report = _compared(regression, posterior, exact, naming, notes, seed)
    return report if is_same else replace(report, cut="a new fit to these rows")


def _by_numpyro(
    regression: Regression, posterior: Posterior, naming: Naming, rows: Observed, options: Options
) -> tuple[Posterior, str]:
    """The posterior with NumPyro's draws of the function that `to_numpyro` returns."""
    hyperparameters, n_scores = regression.hyperparameters, regression.model.likelihood.n_scores
    function = EstimatorModel(
        naming, regression.model, hyperparameters, regression.start, lambda X, y: rows
    )
    with double_precision():
        chains = mcmc.sample(bind(function, (None,), {}), draws=options.draws, seed=options.seed)
    n_chains, length = chains.draws["standardised_w"].shape[:2]
    by_score = chains.draws["standardised_w"].reshape(n_chains * length, -1, n_scores)
    if n_scores > 1:  # Only the differences between the classes are known.
        by_score = by_score - by_score.mean(axis=2, keepdims=True)
    weights = by_score.reshape(len(by_score), -1)
    named = {name: chains.draws[name].ravel() for name in hyperparameters.names}
    sample = Sample(sparse.csr_array(weights), weights[:, :0], named, n_chains)
    background = posterior.background
    if background and rows.kinship is None:
        dense = (
            chains.draws["background"].reshape(sample.size, -1) * named["background_scale"][:, None]
        )
        dense = np.pad(dense, ((0, 0), (0, regression.model.size - dense.shape[1])))
        background = replace(background, mean=dense.mean(axis=0), variance=dense.var(axis=0))
    exact = replace(posterior, sample=sample, convergence=chains.convergence, background=background)
    return exact, chains.summary


def _compared(
    regression: Regression,
    posterior: Posterior,
    exact: Posterior,
    naming: Naming,
    notes: list[str],
    seed: int,
) -> Report:
    assert posterior.model
    assert exact.sample
    model, reference = posterior.model, exact.sample
    fast = as_sample(posterior, fast_draws(len(posterior.mean)), np.random.default_rng(seed))

    def side(source: Posterior, sample: Sample, notes: tuple[str, ...]) -> Side:
        data = exported(source, sample.at_most(most_draws(naming, K)), naming)
        return Side(source.convergence, notes, data)

    K, is_binary = model.likelihood.n_scores, isinstance(model.likelihood, BinaryLikelihood)
    labels = naming.labels()
    if K > 1 and naming.response.classes is not None:
        labels = [f"{label}[{each}]" for label in labels for each in naming.response.classes]
    has_spike = model.prior_inclusion() < 1
    table, checks = compare(naming.in_units(fast), naming.in_units(reference), labels, has_spike)
    if posterior.background and exact.background and posterior.background.duals is None:
        notes.append("The background counts in the table's means, but not in its other columns.")
        checks.append(_check_background(posterior.background, exact.background))
        for column, each in (("fast_mean", posterior.background), ("mcmc_mean", exact.background)):
            both = Sample(sparse.csr_array([each.mean, 0 * each.mean]), np.zeros((2, 0)), {})
            with_it, without = naming.in_units(both).weights.toarray()
            table[column] += np.pad(with_it - without, (0, len(table) - len(labels)))
    ours, theirs = (_predictions(regression, model.likelihood, x) for x in (fast, reference))
    return verdict_on(
        table,
        [*checks, check_predictions(ours, theirs, is_binary or K > 1)],
        side(posterior, fast, tuple(map(str, posterior.doubts))),
        side(exact, reference, tuple(notes)),
        (is_binary or K > 1) and separates(theirs),
        suits_ep=not EP.refusal(regression, "numba")
        and EP.predicted_seconds(*regression.data.shape) <= BUDGET,
    )


def _check_background(fast: Background, reference: Background) -> Check:
    is_dense = reference.variance > 0
    errors = np.abs(fast.mean - reference.mean)[is_dense] / np.sqrt(reference.variance[is_dense])
    return Check("median error of the background's mean", np.median(errors), 0.10, 0.25)


def _predictions(regression: Regression, likelihood: Likelihood, sample: Sample) -> Array:
    """Some rows' scores, or the chances of their labels, of shape (chains, draws, rows)."""
    data, chosen, K = regression.data, some_rows(len(regression.y)), likelihood.n_scores
    rows, y = NewRows(data.X[data.rows[chosen]], data.layout), regression.y[chosen]
    weights = sample.at_most(PREDICTING_DRAWS).weights
    z = np.array([rows.times(weights[:, k::K].T).T for k in range(K)]) + regression.offset[chosen]
    if isinstance(likelihood, BinaryLikelihood):
        z = expit(likelihood.logits(y * z))
    elif K > 1:
        z = np.take_along_axis(softmax(z, axis=0), y.astype(int)[None, None], axis=0)
    return z[0].reshape(sample.n_chains, -1, len(y))
