"""An estimator in a notebook: its display, ArviZ data, NumPyro function and check by MCMC."""

import inspect
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.cluster import is_dask_array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.estimators.glm import matching
from bayes_sparse.estimators.glm.base import GAMPEstimator
from bayes_sparse.estimators.glm.kinship import by_name, row_names
from bayes_sparse.features.encoding import as_pandas
from bayes_sparse.features.factors import learn_grouping
from bayes_sparse.models.declaration import as_dense
from bayes_sparse.models.likelihoods.risk_sets import RiskSets
from bayes_sparse.results.assembly import FitPlan
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.results.naming import Naming, has_kinship
from bayes_sparse.structure.hyperparameters import Hyperparameters
from bayes_sparse.structure.hyperprior_text import with_hyperprior
from bayes_sparse.structure.training_set import gathered

if TYPE_CHECKING:  # These load JAX and ArviZ, so each method imports them when it is called.
    from bayes_sparse.diagnostics.arviz_data import ArviZData
    from bayes_sparse.diagnostics.report import Report
    from bayes_sparse.ppl.estimator_model import EstimatorModel, Observed


class CheckedEstimator(GAMPEstimator):
    def to_arviz(
        self,
        draws: int = 1000,
        seed: int = 0,
        *,
        label: object = None,
        X: Any = None,
        y: Any = None,
        **by_row: Any,
    ) -> "ArviZData":
        """The posterior in the units of X, as ArviZ data with at most `draws` draws in all.

        With `X`, `y` and whatever else `fit` took by row, it also has the observations, their log
        likelihoods and predictive draws. `label` picks one of three or more classes.
        """
        from bayes_sparse.diagnostics.fitted_data import to_arviz

        fitted = self._with_posterior()
        if not (isinstance(draws, Integral) and draws > 0):
            raise ValueError(f"draws must be a positive integer, not {draws!r}.")
        if X is None and (y is not None or by_row):
            raise ValueError(f"Pass X= as well as {next(iter(by_row), 'y')}=.")
        rows = None if X is None else self._rows(Naming.of(fitted), label, X, y, **by_row)
        is_joint = label is None and len(fitted.posteriors) == 1
        score = None if is_joint else fitted.response.score_of(label)
        return to_arviz(fitted, score, int(draws), seed, rows)

    def to_numpyro(
        self, priors: Mapping[str, Any] | None = None, *, label: object = None
    ) -> "EstimatorModel":
        """The whole model as a NumPyro function of X, y and whatever else `fit` takes by row.

        `priors` maps a site's name to a NumPyro distribution that replaces its prior. A model of
        each class against the rest needs `label`.
        """
        from bayes_sparse.ppl.estimator_model import EstimatorModel

        fitted = self._with_posterior()
        if fitted.training_range is None:
            raise ValueError(
                "This fit has only summary statistics, or is of an old file. Fit it to rows."
            )
        model, naming = fitted.models[_posterior_for(fitted, label)], Naming.of(fitted)
        hyperparameters, start = Hyperparameters(), np.zeros(0)
        if self.tuning == "auto":  # Any other tuning chooses values, with no hyperprior.
            if not fitted.hyperprior:
                raise ValueError("This model was saved without its hyperprior. Fit it again.")
            model, hyperparameters, start = with_hyperprior(model, fitted.hyperprior)
        read = partial(copy(self)._rows, naming, label)
        return EstimatorModel(naming, model, hyperparameters, start, read, dict(priors or {}))

    def validate(
        self,
        X: Any,
        y: Any,
        *,
        max_features: int = 50,
        max_rows: int = 600,
        seed: int = 0,
        draws: int | None = None,
        label: object = None,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **by_row: Any,
    ) -> "Report":
        """Check the fitted posterior, whole, against MCMC. Pass the data that it was fitted to.

        Up to `max_features` and `max_rows` the reference is NumPyro's MCMC on `to_numpyro()`, and
        beyond them the compiled sampler. A model of each class against the rest needs `label`.
        """
        from bayes_sparse.diagnostics.fitted import validate

        fitted, twin = self._with_posterior(), clone(self)
        k = _posterior_for(fitted, label)
        if min(max_rows, max_features) < 1 or not len(fitted.layout.columns):
            raise ValueError("validate needs at least one row, and one feature that varies.")
        validate_data(self, as_pandas(X), skip_check_array=True, reset=False)
        if fitted.response.classes is not None:
            _positions(fitted.response.classes, y)
        self._note_missing(offset)
        by_row |= {"sample_weight": sample_weight, "offset": offset, "groups": groups}
        plan = twin._plan(X, y, by_row)

        def rows(naming: Naming) -> "Observed":
            return self._rows(naming, label, X, y, **by_row)

        limits = (max_rows, max_features)
        return validate(fitted, k, plan, twin._options(), limits, seed, draws, rows)

    def methods(self, outcome: str | None = None) -> str:
        """A paragraph for a paper: the model, its priors, and how the fit was checked."""
        from bayes_sparse.diagnostics.display import methods

        fitted, rule = self._fitted(), (self.threshold, self.top_k, self.fdr)
        size = f" in {fitted.n_rows:,} samples" if fitted.n_rows else ""
        study = methods.Study(outcome, size, ["It had an offset."] * fitted.response.has_offset)
        text = methods.paragraph(fitted, self, study, rule)
        return f"{text} {methods.warned(len(fitted.doubts))}"

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """In a notebook a fit shows its results, and before that scikit-learn's diagram."""
        if not hasattr(self, "fitted_"):
            return super()._repr_html_
        from bayes_sparse.diagnostics.display.sections import for_notebook

        return partial(for_notebook, self.fitted_, repr(self))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not hasattr(self, "fitted_"):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _with_posterior(self) -> Fitted:
        if self._fitted().is_point:
            raise UnsupportedModel(
                f"max-sum gives no posterior to check. Use {option('mode', 'sum-product')}."
            )
        return self.fitted_

    def _by_row(self, X: Any, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument that `fit` takes after X and y, with None for those not given."""
        names = list(inspect.signature(self.fit).parameters)[2:]
        for name, value in given.items():
            if name not in names and value is not None:
                raise TypeError(f"{type(self).__name__} takes {', '.join(names)}, and no {name}.")
        by_row = {name: given.get(name) for name in names}
        if "kinship" in by_row:
            by_row["kinship"] = by_name(by_row["kinship"], row_names(X), row_names(X))
        return by_row

    def _plan(self, X: Any, y: Any, by_row: Mapping[str, Any]) -> FitPlan:
        return self._task(X, y, **self._by_row(X, by_row))

    def _rows(self, naming: Naming, label: object, X: Any, y: Any, **by_row: Any) -> "Observed":
        """Rows as the fit that `naming` describes would read them, in their given order."""
        from bayes_sparse.ppl.estimator_model import Observed

        given, schema, fitted = self._by_row(X, by_row), naming.schema, self._fitted()
        X, y = gathered(X) if is_dask_array(X) else as_pandas(X), as_pandas(y)
        validate_data(self, X, skip_check_array=True, reset=False)
        encoded = check_array(schema.encode(X), "csr", dtype=np.float64, input_name="X")
        n_rows, groups = encoded.shape[0], given["groups"]
        codes = schema.group_codes(groups, n_rows)
        if any(np.any(code < 0) for code in codes):
            raise ValueError(
                "The model has an intercept for each group of the fit, so every row needs one of "
                f"those. Pass the same {option('groups')}."
            )
        self._note_missing(offset := given.get("offset"))
        offset = np.zeros(n_rows) + np.asarray(0.0 if offset is None else offset, float)
        weight = self._row_weights(given["sample_weight"], encoded)
        kinship = given.get("kinship")
        if has_kinship(fitted) != (kinship is not None):
            raise ValueError(f"Pass {option('kinship')} if, and only if, fit was given one.")
        if kinship is not None:
            kinship = check_array(as_dense(kinship), dtype=np.float64, input_name="kinship")
            if len(kinship) != n_rows:
                raise ValueError(f"X has {n_rows} rows, but kinship has {len(kinship)}.")
        rows = Observed(schema.design(encoded, codes), None, weight, offset, kinship=kinship)
        if y is None:
            return rows

        if fitted.baseline:
            outcomes = clone(self)._plan(X, y, given).follow_up.arrays()
            rows = rows._replace(risk_sets=RiskSets.of(*outcomes))
        elif (classes := naming.response.classes) is not None:
            outcomes = [y := _positions(classes, y)]
            is_apart = len(fitted.posteriors) > 1
            rows = rows._replace(y=(y == naming.response.score_of(label)) * 1 if is_apart else y)
        else:
            y = column_or_1d(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))
            fitted.models[0].likelihood.check(y)
            outcomes = [y, offset]
            rows = rows._replace(y=y.astype(int) if fitted.models[0].likelihood.is_discrete else y)
        if len(outcomes[0]) != n_rows:
            raise ValueError(f"X has {n_rows} rows, but y has {len(outcomes[0])}.")
        if naming.response.is_matched:
            return _in_matched_sets(rows, groups)
        share = 1.0 if groups is None else learn_grouping(groups, outcomes, weight).share
        return rows._replace(weight=weight * share)


def _in_matched_sets(rows: "Observed", groups: Any) -> "Observed":
    """Each set's case stands for its event, and so needs a high score whatever its class."""
    assert rows.y is not None
    if groups is None or not (sets := matching.matched_sets(groups, rows.y, rows.weight)):
        raise ValueError(f"The model was fitted to matched sets. Pass them as {option('groups')}.")
    likelihood = matching.conditional_likelihood(sets, rows.y, np.arange(len(rows.y)))
    sign = 1 if sets.case else -1
    return rows._replace(design=sign * rows.design, risk_sets=likelihood.risk_sets)


def _posterior_for(fitted: Fitted, label: object) -> int:
    return fitted.response.score_of(label) if len(fitted.posteriors) > 1 else 0


def _positions(classes: Array, y: Any) -> Array:
    """Of labels among the classes. Simulated outcomes are positions already."""
    labels = column_or_1d(np.asarray(y))
    positions = pd.Index(classes.tolist(), object).get_indexer(labels.tolist())
    are_numbers = labels.dtype.kind in "iu" and classes.dtype.kind not in "biuf"
    if are_numbers and np.all(positions < 0) and np.isin(labels, range(len(classes))).all():
        return labels
    if len(unseen := pd.unique(labels[positions < 0])):
        raise ValueError(f"y has labels that were not seen in fit: {unseen[:5].tolist()}.")
    return positions
