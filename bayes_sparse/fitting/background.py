"""Solving a Regression that has a background, as one that has none.

A background gives every weight of the first term a small Normal part beside its sparse one (Zhou,
Carbonetto and Stephens 2013). It adds Normal(0, τ² K) to the scores, where K is XXᵀ or else the
rows' kinship. With Gaussian noise, rotating the rows by the eigenvectors of K integrates it out.
With any other likelihood those eigenvectors become columns.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.passes import resident
from bayes_sparse._runtime.wording import option
from bayes_sparse.fitting.held_out import left_out
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.posterior.posterior import Background, Posterior
from bayes_sparse.structure.model import Model, Role, Term
from bayes_sparse.structure.observations import Observations
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.spectrum import SpectralNoise, eigen, gram_root
from bayes_sparse.structure.sums import Coverage
from bayes_sparse.structure.training_set import TrainingSet

DRAWS = 100  # The background's moments are averaged over these, and vary little between them.
EMPTY = 1e-4  # Of the mean square. Files round their values, so such rows are not exactly 0.
NEGLIGIBLE = 1e-10  # An eigenvalue, as a share of the largest.


class Reduction(Protocol):
    @property
    def regression(self) -> Regression:
        """Without a background."""

    def restored(self, posterior: Posterior) -> Posterior:
        """From that regression's posterior to the original's."""


def without_background(regression: Regression) -> Reduction:
    rows, columns = regression.data.shape
    is_gaussian = regression.model.likelihood.is_gaussian
    is_summed = is_gaussian and rows > columns and regression.kinship is None
    size = 32.0 * columns * (columns if is_summed else rows)
    require_memory(
        size, f"A background on {rows} × {columns}", f"Pass {option('background', False)}."
    )
    if regression.data.on_cluster and not is_summed:
        raise UnsupportedModel(
            "On a Dask array a background needs Gaussian noise, more rows than columns and no "
            f"kinship. Pass X.compute(), or {option('background', False)}."
        )
    return Rotated.of(regression, is_summed) if is_gaussian else AsColumns.of(regression)


@dataclass(frozen=True)
class Rotated:
    original: Regression
    regression: Regression
    order: Array  # Where each of its hyperparameters stands among the original's.
    rotation: Array  # From rows that are scaled by the roots of their weights.

    @classmethod
    def of(cls, original: Regression, is_summed: bool) -> "Rotated":
        model, data, free = original.model, original.data, original.free
        assert free
        rows = _summarised(original) if is_summed else _weighted(original)
        if original.kinship is None:
            own = resident(rows)[:, : model.terms[0].size]
            d, rotation = eigen(own @ own.T, overwrite=True)
        else:
            root = np.sqrt(data.weight)
            d, rotation = eigen(original.kinship * np.outer(root, root), overwrite=True)
        rows, d, weight = np.asarray(resident(rotation) @ rows), np.maximum(d, 0), np.ones(len(d))
        missing = data.weight.sum() - len(d)
        if not is_summed and (is_empty := _were_regressed_out(rows)).any():
            rows, d, weight, rotation = (x[~is_empty] for x in (rows, d, weight, rotation))
        # Rows that were merged or summed leave residuals of 0, which count towards the noise.
        if missing > 0:
            rows, d = np.pad(rows, ((0, 1), (0, 0))), np.append(d, 0)
            weight = np.append(weight, missing)
        noise = SpectralNoise(model.likelihood.noise_scale, model.background)
        typical = original.typical_model
        start = {"scale": typical.likelihood.noise_scale, "linear": typical.background}
        template = SpectralNoise(free.likelihood.noise_scale, None, start=start)
        # The factors' columns are no longer indicators, and the background is now the noise's.
        terms = tuple(replace(x, role=Role.DENSE) if x.is_factor else x for x in model.terms)
        last = original.hyperparameters.size - 1
        order = np.insert(np.arange(last), last - len(model.scaled_terms), last)
        position = tuple(original.hyperparameters.position[k] for k in order)
        regression = Regression(
            replace(TrainingSet.unchanged(rows[:, :-1], weight), is_summary=True),
            d,
            -rows[:, -1],
            Model(terms, noise),
            replace(original.hyperparameters, position=position),
            original.start[order],
            replace(free, likelihood=template),
        )
        return cls(original, regression, order, rotation)

    def restored(self, posterior: Posterior) -> Posterior:
        original, regression = self.original, self.regression
        X, d, size = regression.data.X, regression.y, original.model.terms[0].size
        w, positions = _some_draws(regression, posterior)
        noises = [regression.model_at(position).likelihood for position in positions]
        precision = 1 / np.array([noise.variance(d) for noise in noises])  # type: ignore[attr-defined]
        noise_variance, variance = np.array([[x.scale**2, x.linear**2] for x in noises]).T  # type: ignore[attr-defined]
        scores = w @ X.T
        # Given the sparse weights, the background is a ridge regression on their residuals.
        dual = -variance[:, None] * precision * (regression.offset + scores)
        count, tau = original.data.weight.sum(), variance.mean()
        trace = d.sum() / count
        # A new row's variance is about that of a row that was left out.
        unexplained = count / (precision @ regression.data.weight) - noise_variance
        of_features = w[:, original.model.selected] @ X[:, original.model.selected].T
        total = variance * trace + noise_variance + np.sum(of_features**2, axis=1) / count
        shifts, spread, by_row = np.zeros_like(w), np.zeros(w.shape[1]), np.zeros(0)
        if original.kinship is None:
            shifts[:, :size] = dual @ X[:, :size]
            known = np.einsum("i,ij,ij->j", precision.mean(axis=0), X[:, :size], X[:, :size])
            spread[:size] = np.maximum(tau - tau**2 * known, 0)
        else:
            by_row = np.sqrt(original.data.weight) * (
                dual.mean(axis=0)[: len(self.rotation)] @ self.rotation
            )
        spread += np.maximum((w + shifts).var(axis=0) - w.var(axis=0), -spread)
        background = Background(
            shifts.mean(axis=0),
            spread,
            variance * trace / total,
            max(float(unexplained.mean()), 0.0),
            float(tau * trace),
            _by_given_row(original, by_row[:, None]),
        )
        back = np.argsort(self.order)
        sample = posterior.sample and replace(
            posterior.sample, positions=posterior.sample.positions[:, back]
        )
        model = original.model_at(_centre(regression, posterior)[back])
        posterior = _with_background(replace(posterior, sample=sample, model=model), background)
        has_rows = not (original.data.on_cluster or original.kinship is not None)
        return replace(
            posterior, held_out=left_out(original, posterior) if has_rows and sample else None
        )


def _were_regressed_out(rows: Array) -> Array:
    """Which rotated rows of a wide design are empty in every column and in the outcome.

    Covariates that were taken out of both leave such rows. They would pass for a lack of noise.
    """
    squares = np.einsum("ij,ij->i", rows[:, :-1], rows[:, :-1]), rows[:, -1] ** 2
    is_empty = np.all([each < EMPTY * each.mean() for each in squares], axis=0)
    return is_empty & (rows.shape[1] > len(rows))


def _weighted(regression: Regression) -> Array:
    """The design and then the outcome, with each row scaled by the root of its weight."""
    rows = np.vstack([regression.data.design.filled(), regression.y - regression.offset]).T
    rows *= np.sqrt(regression.data.weight)[:, None]
    return rows


def _summarised(regression: Regression) -> Array:
    """As few rows as have the same sums as those of `_weighted`. It is one pass over the data."""
    every = Coverage(np.arange(regression.data.shape[1]))
    sums = Observations(regression).sums(regression.typical_model.likelihood, every, None)
    return gram_root(np.block([[sums.gram, sums.linear[:, None]], [sums.linear, sums.squares]]))


@dataclass(frozen=True)
class AsColumns:
    original: Regression
    regression: Regression
    loadings: Array  # From the new columns' weights to the first term's, or to the rows' duals.

    @classmethod
    def of(cls, original: Regression) -> "AsColumns":
        model, data, K = original.model, original.data, original.model.likelihood.n_scores
        X = data.design.filled().T
        if original.kinship is None:
            left, singular, loadings = np.linalg.svd(X[:, : model.terms[0].size // K], False)
            is_kept = singular**2 > NEGLIGIBLE * singular[0] ** 2
            columns, loadings = left[:, is_kept] * singular[is_kept], loadings[is_kept]
        else:
            d, vectors = eigen(original.kinship)
            is_kept = d > NEGLIGIBLE * d.max()
            root = np.sqrt(d[is_kept, None])
            columns, loadings = (vectors[is_kept] * root).T, vectors[is_kept] / root
        term = Term(Gaussian(model.background), K * len(loadings), np.array([0]), Role.DENSE)
        wider = TrainingSet.unchanged(np.hstack([X, columns]), data.weight)
        regression = replace(
            original,
            data=replace(wider, units=data.units, needs_folds=data.needs_folds),
            model=Model((*model.terms, term), model.likelihood),
            kinship=None,
        )
        return cls(original, regression, loadings)

    def restored(self, posterior: Posterior) -> Posterior:
        original, regression, loadings = self.original, self.regression, self.loadings
        n, K, data = original.model.size, original.model.likelihood.n_scores, regression.data
        w, positions = _some_draws(regression, posterior)
        variance = np.exp(2 * positions[:, -1])
        own_mean, own_variance = (
            x[n:].reshape(-1, K) for x in (posterior.mean, posterior.variance)
        )
        energy, selected = data.energy[n // K :], original.model.selected
        mean, spread, by_row = np.zeros(n), np.zeros(n), np.zeros((0, K))
        if original.kinship is None:
            size = original.model.terms[0].size
            # Directions that the rows do not span keep their prior variance.
            unseen = variance.mean() * np.maximum(1 - np.sum(loadings**2, axis=0), 0)
            mean[:size] = (loadings.T @ own_mean).ravel()
            spread[:size] = (loadings.T**2 @ own_variance + unseen[:, None]).ravel()
        else:
            by_row = loadings.T @ own_mean
        scores = data.X[:, : selected.stop // K] @ w[:, selected].reshape(len(w), -1, K)
        of_features = np.average(np.mean(scores**2, axis=2), axis=1, weights=data.weight)
        of_background = variance * energy.sum()
        background = Background(
            mean,
            spread,
            of_background / (of_background + of_features),
            float(np.mean(energy @ own_variance)),
            float(of_background.mean()),
            _by_given_row(original, by_row),
        )
        marginals = {
            x: getattr(posterior, x)[:n] for x in ("mean", "variance", "inclusion", "h", "A")
        }
        sample = posterior.sample
        sample = sample and replace(sample, weights=sparse.csr_array(sample.weights[:, :n]))
        model = original.model_at(_centre(regression, posterior))
        kept = replace(posterior, **marginals, covariance=None, sample=sample, model=model)
        return _with_background(kept, background)


def _some_draws(regression: Regression, posterior: Posterior) -> tuple[Array, Array]:
    """Weights and positions. An approximation gives its centre, as one draw."""
    if not (sample := posterior.sample):
        return posterior.mean[None], _centre(regression, posterior)[None]
    some = sample.rows(min(sample.size, DRAWS))
    return sample.weights[some].toarray(), sample.positions[some]


def _centre(regression: Regression, posterior: Posterior) -> Array:
    if posterior.sample:
        return posterior.sample.positions.mean(axis=0)
    assert posterior.model
    position = regression.position_of(posterior.model)
    if lattice := posterior.lattice:
        position[: regression.n_stated] = lattice.positions[lattice.probabilities.argmax()]
    return position


def _by_given_row(regression: Regression, duals: Array) -> Array | None:
    """In the order of the rows that the user gave, and 0 for those that had no weight."""
    if regression.kinship is None:
        return None
    given = np.zeros((regression.data.X.shape[0], duals.shape[1]))
    given[regression.data.rows] = duals
    return given


def _with_background(posterior: Posterior, background: Background) -> Posterior:
    mean, variance = posterior.mean + background.mean, posterior.variance + background.variance
    return replace(posterior, mean=mean, variance=variance, background=background, lattice=None)
