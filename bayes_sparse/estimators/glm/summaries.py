"""Fits to published sums, and to z-scores.

With Gaussian noise, the data enter only through the sums of products of [X, y] and the number of
rows. So any few weighted rows with those sums can stand for them, in every engine.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import fft
from sklearn.utils.validation import validate_data

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.clock import time_limit_doubts, timed_fit
from bayes_sparse._runtime.errors import DataWarning, UnsupportedModel, warn
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse._runtime.wording import Doubt, announce, option, phrase
from bayes_sparse.estimators.glm.agreement import Agreement, cancelling_doubts
from bayes_sparse.estimators.glm.base import GAMPEstimator, _with_stated_symbols
from bayes_sparse.estimators.glm.settings import read_model
from bayes_sparse.estimators.glm.variants import Variants, check_symmetric, describe
from bayes_sparse.features.encoding import as_pandas
from bayes_sparse.fitting.default_model import Assumptions
from bayes_sparse.fitting.solve import solve
from bayes_sparse.fitting.z_scores import inexactness, of_the_trait, z_score_regression
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.results.assembly import FitPlan, assemble
from bayes_sparse.results.fitted import Response
from bayes_sparse.structure.spectrum import eigen

LARGEST_REPAIR = 0.1  # Of one correlation. Two panels of a few hundred people differ by this much.


@dataclass(frozen=True)
class Summary:
    """Equally weighted rows, and what their source raised doubts about."""

    X: Array | pd.DataFrame
    y: Array
    weight: float
    doubts: tuple[Doubt, ...] = ()

    @classmethod
    def of_statistics(cls, XtX: Any, Xty: ArrayLike, yty: float, n: int) -> "Summary":
        gram, products, names = _aligned(as_pandas(XtX), as_pandas(Xty), n)
        if not (np.size(yty) == 1 and 0 < np.ravel(yty)[0] < np.inf):
            raise ValueError(f"yty must be one positive number, the sum of y², not {yty!r}.")
        if gram.diagonal().min() < 0:
            raise ValueError("XtX has a negative diagonal entry, so it is not X.T @ X. Check it.")
        size = np.sqrt(np.append(gram.diagonal(), yty))
        unit = np.where(size > 0, size, 1)
        scaled, with_y = gram / np.outer(unit[:-1], unit[:-1]), products / unit[:-1] / unit[-1]
        joint = np.block([[scaled, with_y[:, None]], [with_y, 1.0]])
        check_symmetric(joint, "XtX")
        root = _root((joint + joint.T) / 2) * size
        # This rotation centres the columns, and mixes the rows so that any share of them is fair.
        rows = fft.idct(np.vstack([0 * root[0], root]), axis=0, norm="ortho")
        weight = n / len(rows)
        X, y = rows[:, :-1] / np.sqrt(weight), rows[:, -1] / np.sqrt(weight)
        return cls(X if names is None else pd.DataFrame(X, columns=names), y, weight)


def _aligned(XtX: Any, Xty: Any, n: int) -> tuple[Array, Array, pd.Index | None]:
    """Both as floats, in one order, and the features' names if either has them."""
    if not (np.size(n) == 1 and 2 < np.ravel(n)[0] < np.inf):
        raise ValueError(f"n must be the number of rows, at least 3, not {n!r}.")
    count = np.size(Xty)
    require_memory(64.0 * count**2, f"XtX of {count} features", "Fit fewer features.")
    features = Variants.of(Xty, XtX, called=("Xty", "XtX"))
    gram = np.asarray(features.correlation[np.ix_(*features.places)], float)
    if len(gram) < max(count, len(XtX)) or not (
        np.isfinite(gram).all() and np.isfinite(features.z).all()
    ):
        raise ValueError(
            f"XtX and Xty have features that cannot be used: {describe(features.left_out)}. Give "
            "finite sums for the same features in both."
        )
    return gram, features.z, features.names


def _root(correlation: Array) -> Array:
    """Rows whose sums of products are the nearest valid matrix with the same diagonal."""
    d, vectors = eigen(correlation)
    _check_definite(d, vectors, "XtX, with Xty and yty,", "Take all three from the same rows.")
    is_kept = d > len(d) * np.finfo(float).eps * d[-1]
    root = vectors[is_kept] * np.sqrt(d[is_kept, None])
    return root * np.sqrt(correlation.diagonal() / np.maximum(np.sum(root**2, axis=0), 1e-300))


def _check_definite(d: Array, vectors: Array, name: str, advice: str) -> None:
    # What must be cut off is a covariance, whose largest entry is on its diagonal.
    repair = np.einsum("ij,ij,i->j", vectors, vectors, np.maximum(-d, 0)).max()
    if repair > LARGEST_REPAIR:
        raise ValueError(
            f"{name} is far from positive definite: no data could give it, and the nearest valid "
            f"matrix differs by {repair:.2g} in a correlation. {advice}"
        )


def _decomposed(variants: Variants) -> tuple[Variants, Array, Array, list[Doubt]]:
    """The variants that agree with the rest, and their correlations' eigenvalues and vectors."""
    d, vectors = eigen(variants.matrix(), overwrite=True)
    _check_definite(d, vectors, "correlation", "Compute all of it from the same people.")
    used = np.flatnonzero(variants.usable)
    z, n = variants.z.copy(), None if variants.n is None else variants.n[used]
    agreement = Agreement.of(z[used], n, d, vectors)
    names = used if variants.names is None else variants.names[used]
    doubts, z[used] = agreement.doubts(z[used], names.tolist()), agreement.scores
    variants = replace(variants, z=z).without(used[list(agreement.flipped)])
    if agreement.flipped:
        del vectors
        d, vectors = eigen(variants.matrix(), overwrite=True)
    return variants, d, vectors, doubts


class SummaryFits(GAMPEstimator):
    """The regressor's fits to sums and to z-scores."""

    def fit_statistics(self, XtX: Any, Xty: ArrayLike, yty: float, n: int) -> Self:
        """Fit to the sums of n rows whose columns, and whose y, were centred.

        The posterior is that of `fit` on those rows, so `predict` takes and gives centred values.
        A DataFrame or a Series gives the features their names.
        """
        self._summary_model()
        with timed_fit():
            with single_threaded_blas():
                summary = Summary.of_statistics(XtX, Xty, yty, n)
            self._fit(summary.X, summary.y, None, None, None, summary)
        return self

    def fit_z_scores(
        self, z: ArrayLike, correlation: Any, n: Any, prior_weights: Any = None
    ) -> Self:
        """Fit to each variant's own z-score, and the signed correlations of a study or a panel.

        `n` is the number of people: one number, one for each variant, or None. The weights are
        those of standardised variants, in deviations of the trait, or without `n` on the scale of
        z. Each variant's prior probability is in proportion to its entry of `prior_weights`.
        Arguments with names are matched by them, and their common variants are used.
        """
        self.__dict__.pop("fitted_", None)
        with timed_fit():
            variants = Variants.of(z, correlation, n, prior_weights)
            if variants.left_out.total():
                warn(f"Variants were left out: {describe(variants.left_out)}.", DataWarning)
            with single_threaded_blas():
                plan = self._z_score_plan(variants)
            options = self._options()
            solved = of_the_trait(solve(plan.regressions[0], options))
            of_effects = cancelling_doubts(solved, variants)
            doubts = (*(plan.input_doubts or of_effects), *solved.doubts, *time_limit_doubts())
            people = 0 if variants.n is None else round(variants.n[variants.usable].max())
            fitted = assemble(plan, [solved], options.seed)
            self.fitted_ = replace(fitted, doubts=doubts, n_rows=people)
        announce(self.fitted_.doubts, self.fitted_.converged)
        return self

    @property
    def inexactness_(self) -> dict[str, float] | None:
        """How far the z-scores strayed from the correlations, if the sampler fitted z-scores.

        Their variance was "inflation" times what the correlations imply, plus "noise". Those are
        about 1 and 0 for the study's own correlations.
        """
        sample = self._fitted().posteriors[0].sample
        return inexactness(sample) if sample else None

    def _z_score_plan(self, variants: Variants) -> FitPlan:
        prior, likelihood = self._summary_model()
        if self.mode == "max-sum":
            raise UnsupportedModel(
                f"The correlations' error is learned only by {option('mode', 'sum-product')}. "
                f"For a penalised fit, {phrase('pass sums to fit_statistics')}."
            )
        no_rows = pd.DataFrame(np.zeros((0, len(variants.z))), columns=variants.names)
        validate_data(self, no_rows, skip_check_array=True)
        schema = self._schema(no_rows.to_numpy())
        with_symbols, stated = _with_stated_symbols(prior.for_features(schema.labels))
        variants, d, vectors, doubts = _decomposed(variants)
        used = np.flatnonzero(variants.usable)
        n = None if variants.n is None else variants.n[used]
        assumptions = Assumptions(
            with_symbols,
            likelihood,
            stated,
            background=self.background,
            prior_weights=variants.prior_weights,
        )
        regression = z_score_regression(schema, used, d, vectors, variants.z[used], n, assumptions)
        return FitPlan(schema, Response(), [regression], prior, likelihood, tuple(doubts))

    def _summary_model(self) -> tuple[Prior, Likelihood]:
        prior, likelihood = read_model(self.get_params(deep=False), classifies=False)
        needs_rows = self.smooth, self.slopes, self.interactions
        if not likelihood.is_gaussian or any(needs_rows) or self.tuning in ("loo", "cv"):
            raise UnsupportedModel(
                "Sums and z-scores hold all that the rows say only about lines with Gaussian "
                f"noise. Use {option('likelihood', 'gaussian')} and {option('tuning', 'auto')} "
                f"without {option('smooth')}, slopes or interactions, or fit the rows."
            )
        return prior, likelihood
