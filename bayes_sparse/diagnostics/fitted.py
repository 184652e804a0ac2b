"""ArviZ output and validation for a fitted estimator, which has a posterior but no function."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.diagnostics import arviz_data
from bayes_sparse.diagnostics.comparison import (
    PREDICTING_DRAWS,
    check_predictions,
    compare,
    some_rows,
)
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.diagnostics.validation import FAST_DRAWS, Side, verdict_on
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.sampling import in_symbols
from bayes_sparse.fitting.solve import solve
from bayes_sparse.models.likelihoods.base import BinaryLikelihood
from bayes_sparse.posterior.draws import as_sample
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import NewRows
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.structure.layout import Layout
from bayes_sparse.structure.structure import Structure

EXPORTED_ENTRIES = 10_000_000  # A report's ArviZ data is dense, so a wide one gets fewer draws.


@dataclass(frozen=True)
class Naming:
    """What turns an engine's weights into the user's."""

    layout: Layout
    columns: Array  # The name of every column of X.
    centre: float  # Of the scores.
    classes: Array | None


def fitted_to_arviz(
    posterior: Posterior, sample: Sample, naming: Naming, score: int = 0
) -> arviz_data.ArviZData:
    """Draws in the user's units and column order. Columns that the layout left out are 0."""
    assert posterior.model
    layout = naming.layout
    weights = sample.weights[:, score :: posterior.model.likelihood.n_scores].toarray()
    w = np.zeros((sample.size, len(naming.columns)))
    w[:, layout.columns] = weights[:, : len(layout.columns)] / layout.scale
    sites = {"w": w, **sample.hyperparameters}
    attrs = {
        "inference_method": posterior.engine,
        "converged": int(posterior.converged),
        "draws_are": sample.description(posterior.engine),
        "weights_site": "w",
        "change_per_iteration": posterior.history.get("change", np.zeros(0)),
    }
    if posterior.model.prior.has_spike:
        sites["included"], attrs["indicator_site"] = (w != 0).astype(np.int8), "included"
    if layout.intercept:
        sites["intercept"] = naming.centre + weights[:, -1] - w[:, layout.columns] @ layout.centre
    by_chain = {name: v.reshape(sample.n_chains, -1, *v.shape[1:]) for name, v in sites.items()}
    dims = {"w": ["feature"], "included": ["feature"]}
    return arviz_data.build({"posterior": by_chain}, dims, {"feature": naming.columns}, attrs)


def validate_fitted(
    structure: Structure,
    posterior: Posterior,
    naming: Naming,
    options: Options,
    by_numpyro: bool,
    notes: list[str],
) -> Report:
    """Check a posterior against a run of NumPyro's MCMC, or of the compiled sampler."""
    assert posterior.model
    model, layout, size = posterior.model, naming.layout, len(posterior.mean)
    count = int(np.clip(4 * EXPORTED_ENTRIES / size, 500, FAST_DRAWS))
    fast = as_sample(posterior, count, np.random.default_rng(options.seed))
    if by_numpyro:
        from bayes_sparse.ppl.reference import sample_by_numpyro

        reference, chains = sample_by_numpyro(*in_symbols(structure), options.draws, options.seed)
        exact = replace(posterior, engine="mcmc", converged=chains.converged, history={})
        description = chains.summary
    else:
        exact = solve(structure, options)
        assert exact.sample
        reference, description = exact.sample, exact.sample.description("gibbs")

    def exported(source: Posterior, sample: Sample) -> arviz_data.ArviZData:
        draws = (
            min(sample.size, max(200, EXPORTED_ENTRIES // len(naming.columns))) // sample.n_chains
        )
        return fitted_to_arviz(source, sample.thinned(draws, sample.n_chains), naming)

    chosen, likelihood = some_rows(len(structure.y)), model.likelihood
    rows, K = NewRows(structure.data.X[structure.data.rows[chosen]], layout), likelihood.n_scores

    def predict(weights: Matrix) -> Array:
        z = (
            np.array([rows.times(weights[:, k::K].T).T for k in range(K)])
            + structure.offset[chosen]
        )
        if isinstance(likelihood, BinaryLikelihood):
            return expit(likelihood.logits(z[0]))
        return (
            z[0]
            if K == 1
            else softmax(z, axis=0)[structure.y[chosen].astype(int), :, np.arange(z.shape[2])].T
        )

    labels = [f"w[{name}]" for name in naming.columns[layout.columns]] + [
        "intercept"
    ] * layout.intercept
    if K > 1 and naming.classes is not None:
        labels = [f"{label}[{each}]" for label in labels for each in naming.classes]
    is_binary = isinstance(likelihood, BinaryLikelihood)
    scale = np.repeat(np.append(layout.scale, [1.0] * layout.intercept), K)
    table, checks = compare(fast, reference, labels, model.prior_inclusion() < 1, scale)
    n_chains = reference.n_chains
    some = reference.thinned(min(reference.size // n_chains, PREDICTING_DRAWS), n_chains)
    ours, theirs = predict(fast.weights), predict(some.weights)
    checks.append(
        check_predictions(ours, theirs.reshape(n_chains, -1, ours.shape[1]), is_binary or K > 1)
    )
    is_separable = is_binary and bool(np.all(structure.y[chosen] * (theirs.mean(axis=0) - 0.5) > 0))
    return verdict_on(
        table,
        checks,
        Side(posterior.engine, posterior.converged, posterior.doubts, exported(posterior, fast)),
        Side(
            exact.engine,
            exact.converged,
            (f"Reference: {description}.", *notes),
            exported(exact, reference),
        ),
        is_separable,
    )
