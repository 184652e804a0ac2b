"""ArviZ output and validation for a fitted estimator, which has a posterior but no function."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.diagnostics import arviz_data
from bayes_sparse.diagnostics.comparison import (
    PREDICTING_DRAWS,
    check_predictions,
    compare,
    separates,
)
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.diagnostics.validation import Side, fast_draws, reference_seed, verdict_on
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy.regression import BUDGET
from bayes_sparse.fitting.solve import solve
from bayes_sparse.fitting.symbols import in_symbols
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.posterior.draws import as_sample
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import NewRows
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.ppl.recognition.effects import some_rows
from bayes_sparse.structure.layout import Layout
from bayes_sparse.structure.regression import Regression

EXPORTED_ENTRIES = 10_000_000  # A report's ArviZ data is dense, so a wide one gets fewer draws.
_FEWEST_EXPORTED = 200


@dataclass(frozen=True)
class Naming:
    """What turns an engine's weights into the user's."""

    layout: Layout
    columns: Array  # The name of every column of X.
    centre: float  # Of the scores.
    classes: Array | None
    factors: dict[str, Array]  # The columns of each grouping factor, which are the last.

    @property
    def n_features(self) -> int:
        return len(self.columns) - sum(map(len, self.factors.values()))

    def labels(self) -> list[str]:
        """For each column of the design."""
        site = np.full(len(self.columns), "w", object)
        for name, columns in self.factors.items():
            site[columns] = f"intercept_{name}"
        found = [f"{site[j]}[{self.columns[j]}]" for j in self.layout.columns]
        return found + ["intercept"] * self.layout.intercept


def fitted_to_arviz(
    posterior: Posterior, sample: Sample, naming: Naming, score: int = 0
) -> arviz_data.ArviZData:
    """Draws in the user's units and column order. Columns that the layout left out are 0."""
    assert posterior.model
    layout = naming.layout
    weights = sample.weights[:, score :: posterior.model.likelihood.n_scores].toarray()
    w = np.zeros((sample.size, len(naming.columns)))
    w[:, layout.columns] = weights[:, : len(layout.columns)] / layout.scale
    sites = {"w": w[:, : naming.n_features], **sample.hyperparameters}
    dims = {"w": ["feature"], "included": ["feature"]}
    coords = {"feature": naming.columns[: naming.n_features]}
    for name, columns in naming.factors.items():
        site, axis = f"intercept_{name}", f"{name}_level"
        sites[site], dims[site], coords[axis] = w[:, columns], [axis], naming.columns[columns]
    attrs = {
        "inference_method": posterior.engine,
        "converged": int(posterior.converged),
        "draws_are": posterior.convergence.describe(sample.size),
        "weights_site": "w",
        "change_per_iteration": posterior.convergence.history.get("change", np.zeros(0)),
    }
    if posterior.model.prior.has_spike:
        sites["included"], attrs["indicator_site"] = (sites["w"] != 0).astype(np.int8), "included"
    if layout.intercept:
        sites["intercept"] = naming.centre + weights[:, -1] - w[:, layout.columns] @ layout.centre
    by_chain = {name: v.reshape(sample.n_chains, -1, *v.shape[1:]) for name, v in sites.items()}
    return arviz_data.build({"posterior": by_chain}, dims, coords, attrs)


def validate_fitted(
    structure: Regression,
    posterior: Posterior,
    naming: Naming,
    options: Options,
    by_numpyro: bool,
    notes: list[str],
) -> Report:
    """Check a posterior against a run of NumPyro's MCMC, or of the compiled sampler."""
    assert posterior.model
    model, layout, rng = posterior.model, naming.layout, np.random.default_rng(options.seed)
    fast = as_sample(posterior, fast_draws(len(posterior.mean)), rng)
    options = replace(options, seed=reference_seed(options.seed))
    if by_numpyro:
        from bayes_sparse.ppl.reference import sample_by_numpyro

        reference, chains = sample_by_numpyro(*in_symbols(structure), options.draws, options.seed)
        exact = replace(posterior, convergence=chains.convergence)
        description = chains.summary
    else:
        exact = solve(structure, options)
        assert exact.sample
        reference, description = exact.sample, exact.convergence.describe(exact.sample.size)

    def side(source: Posterior, sample: Sample, notes: tuple[str, ...]) -> Side:
        most = max(_FEWEST_EXPORTED, EXPORTED_ENTRIES // len(naming.columns))
        data = fitted_to_arviz(source, sample.at_most(most), naming)
        return Side(source.convergence, notes, data)

    K, is_binary = model.likelihood.n_scores, isinstance(model.likelihood, BinaryLikelihood)
    labels = naming.labels()
    if K > 1 and naming.classes is not None:
        labels = [f"{label}[{each}]" for label in labels for each in naming.classes]
    scale = np.repeat(np.append(layout.scale, [1.0] * layout.intercept), K)
    table, checks = compare(fast, reference, labels, model.prior_inclusion() < 1, scale)
    ours, theirs = (_predictions(structure, model.likelihood, x) for x in (fast, reference))
    return verdict_on(
        table,
        [*checks, check_predictions(ours, theirs, is_binary or K > 1)],
        side(posterior, fast, tuple(map(str, posterior.doubts))),
        side(exact, reference, (f"Reference: {description}.", *notes)),
        (is_binary or K > 1) and separates(theirs),
        suits_ep=not EP.refusal(structure, options.backend)
        and EP.predicted_seconds(*structure.data.shape) <= BUDGET,
    )


def _predictions(structure: Regression, likelihood: Likelihood, sample: Sample) -> Array:
    """Some rows' scores, or the chances of their labels, of shape (chains, draws, rows)."""
    data, chosen, K = structure.data, some_rows(len(structure.y)), likelihood.n_scores
    rows, y = NewRows(data.X[data.rows[chosen]], data.layout), structure.y[chosen]
    weights = sample.at_most(PREDICTING_DRAWS).weights
    z = np.array([rows.times(weights[:, k::K].T).T for k in range(K)]) + structure.offset[chosen]
    if isinstance(likelihood, BinaryLikelihood):
        z = expit(likelihood.logits(y * z))
    elif K > 1:
        z = np.take_along_axis(softmax(z, axis=0), y.astype(int)[None, None], axis=0)
    return z[0].reshape(sample.n_chains, -1, len(y))
