"""ArviZ output and validation for an estimator's fit, which has a posterior but no function."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.diagnostics import arviz_data
from bayes_sparse.diagnostics.comparison import (
    PREDICTING_DRAWS,
    check_predictions,
    compare,
    separates,
)
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.diagnostics.validation import Side, fast_draws, reference_seed, verdict_on
from bayes_sparse.features.schema import CURVE, GROUP, Schema
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy.regression import BUDGET
from bayes_sparse.fitting.solve import solve
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.posterior.draws import as_sample
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import NewRows
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.ppl.recognition.effects import some_rows
from bayes_sparse.results.assembly import FitPlan
from bayes_sparse.results.fitted import Fitted, Response
from bayes_sparse.structure.layout import Layout
from bayes_sparse.structure.regression import Regression

EXPORTED_ENTRIES = 10_000_000  # A report's ArviZ data is dense, so a wide one gets fewer draws.
_FEWEST_EXPORTED = 200


@dataclass(frozen=True)
class Naming:
    """What turns an engine's weights into the user's."""

    schema: Schema
    layout: Layout
    response: Response

    @cached_property
    def factors(self) -> dict[str, Array]:
        """The columns of each grouping factor, which are the last."""
        names = [factor.name for factor in self.schema.factors]
        return dict(zip(names, self.schema.columns.of_kinds(GROUP), strict=True))

    @cached_property
    def columns(self) -> Array:
        """The name of each of the schema's columns."""
        schema = self.schema
        names = schema.labels[schema.columns.feature]
        if schema.encoding or schema.curves or schema.factors:
            names = names.astype(str).astype(object)
        for column, level in enumerate(schema.encoding.level if schema.encoding else ()):
            names[column] += "" if level is None else f"={level}"
        for columns in schema.columns.of_kinds(CURVE):
            names[columns] += [f" (curve {k})" for k in range(len(columns))]
        for factor in schema.factors:
            names[self.factors[factor.name]] = list(map(str, factor.levels))
        return np.array(names.tolist())

    def labels(self) -> list[str]:
        """For each column of the design."""
        site = np.full(len(self.columns), "w", object)
        for name, columns in self.factors.items():
            site[columns] = f"intercept_{name}"
        labels = [f"{site[j]}[{self.columns[j]}]" for j in self.layout.columns]
        return labels + ["intercept"] * self.layout.intercept


def require_posterior(fitted: Fitted) -> None:
    if fitted.is_point:
        raise UnsupportedModel(
            f"max-sum gives no posterior to check. Use {option('mode', 'sum-product')}."
        )


def to_arviz(fitted: Fitted, label: object, draws: int, seed: int) -> arviz_data.ArviZData:
    """One chain of draws of the score of this class."""
    posterior, score = fitted.posterior_of(fitted.response.score_of(label))
    require_posterior(fitted)
    sample = as_sample(posterior, draws, np.random.default_rng(seed)).thinned(draws, 1)
    return _exported(
        posterior, sample, Naming(fitted.schema, fitted.layout, fitted.response), score
    )


def validate(
    fitted: Fitted,
    k: int,
    plan: FitPlan,
    options: Options,
    limits: tuple[int, int],
    seed: int,
    draws: int | None,
) -> Report:
    """Check posterior k against MCMC. `plan` and `options` are those of a fit to the given rows.

    Up to `limits` rows and features, the reference is NumPyro's.
    """
    if fitted.schema.factors and not plan.schema.factors:
        raise ValueError(
            f"The model was fitted with groups. Pass the same {option('groups')} to validate."
        )
    posterior, regression, notes = fitted.posteriors[k], plan.regressions[k], []
    old, new = fitted.layout, regression.data.layout
    naming = Naming(fitted.schema, old, fitted.response)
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
    if (posterior.engine != "gibbs" and not regression.n_stated) or options.tuning != "auto":
        tuned = regression.as_tuned(posterior.model)
        if tuned.hyperparameters.size < regression.hyperparameters.size:
            notes.append("Both are at the tuned prior_ and likelihood_.")
        regression = tuned
    options = replace(options, engine="gibbs", backend="numba", tuning="auto", tol=None)
    options = replace(options, max_iter=None, seed=seed, draws=draws)
    is_small = regression.data.shape[0] <= limits[0] and len(new.columns) <= limits[1]
    report = _against_mcmc(regression, posterior, naming, options, is_small, notes)
    return report if is_same else replace(report, cut="a new fit to these rows")


def _exported(
    posterior: Posterior, sample: Sample, naming: Naming, score: int = 0
) -> arviz_data.ArviZData:
    """Draws in the user's units and column order. Columns that the layout left out are 0."""
    assert posterior.model
    layout, is_feature = naming.layout, naming.schema.columns.kind != GROUP
    weights = sample.weights[:, score :: posterior.model.likelihood.n_scores].toarray()
    w = np.zeros((sample.size, len(naming.columns)))
    w[:, layout.columns] = weights[:, : len(layout.columns)] / layout.scale
    sites = {"w": w[:, is_feature], **sample.hyperparameters}
    dims = {"w": ["feature"], "included": ["feature"]}
    coords = {"feature": naming.columns[is_feature]}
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
        sites["intercept"] = (
            naming.response.centre + weights[:, -1] - w[:, layout.columns] @ layout.centre
        )
    by_chain = {name: v.reshape(sample.n_chains, -1, *v.shape[1:]) for name, v in sites.items()}
    return arviz_data.build({"posterior": by_chain}, dims, coords, attrs)


def _against_mcmc(
    regression: Regression,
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

        reference, chains = sample_by_numpyro(regression, options.draws, options.seed)
        exact = replace(posterior, convergence=chains.convergence)
        description = chains.summary
    else:
        exact = solve(regression, options)
        assert exact.sample
        reference, description = exact.sample, exact.convergence.describe(exact.sample.size)

    def side(source: Posterior, sample: Sample, notes: tuple[str, ...]) -> Side:
        most = max(_FEWEST_EXPORTED, EXPORTED_ENTRIES // len(naming.columns))
        data = _exported(source, sample.at_most(most), naming)
        return Side(source.convergence, notes, data)

    K, is_binary = model.likelihood.n_scores, isinstance(model.likelihood, BinaryLikelihood)
    labels = naming.labels()
    if K > 1 and naming.response.classes is not None:
        labels = [f"{label}[{each}]" for label in labels for each in naming.response.classes]
    scale = np.repeat(np.append(layout.scale, [1.0] * layout.intercept), K)
    table, checks = compare(fast, reference, labels, model.prior_inclusion() < 1, scale)
    ours, theirs = (_predictions(regression, model.likelihood, x) for x in (fast, reference))
    return verdict_on(
        table,
        [*checks, check_predictions(ours, theirs, is_binary or K > 1)],
        side(posterior, fast, tuple(map(str, posterior.doubts))),
        side(exact, reference, (f"Reference: {description}.", *notes)),
        (is_binary or K > 1) and separates(theirs),
        suits_ep=not EP.refusal(regression, options.backend)
        and EP.predicted_seconds(*regression.data.shape) <= BUDGET,
    )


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
