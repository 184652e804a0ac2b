"""Any Regression whose weights are Gaussian given their scales, written out in formulas.

This is what the sampler of scales compiles, and what verification evaluates. The symbols are those
of formulas.py.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.wording import option
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.structure.formulas import Locals, Noise, Outcomes, Rows, Scales, Ties
from bayes_sparse.structure.hyperparameters import model_given
from bayes_sparse.structure.model import Model
from bayes_sparse.structure.regression import Regression
from bayes_sparse.symbolic.expression import Expression, Scalar, evaluate, substitute


@dataclass(frozen=True, kw_only=True)
class Hierarchy(Ties):
    position: tuple[Expression, ...]  # Measured from the regression's start.
    log_prior: Scalar
    n_weights: int
    design: Matrix
    rows: tuple[Rows, ...]

    @classmethod
    def of(cls, regression: Regression) -> "Hierarchy":
        named, model = regression.hyperparameters, regression.model
        # The sampler starts at 0, which must be near the posterior in any units of y.
        shifted = {
            x: x + at for x, at in zip(named.position, regression.start.tolist(), strict=True) if at
        }
        if regression.ties and isinstance(model.likelihood, Outcomes):
            assert not shifted
            ties, design, rows = regression.ties, regression.data.X, model.likelihood.parts
        else:
            model = model_given(model, shifted)
            ties, design, rows = _ties(model), _design(regression), (_outcome(regression, model),)
        return cls(
            **vars(ties),
            position=named.position,
            log_prior=substitute([named.log_prior], shifted)[0],
            n_weights=model.size,
            design=design,
            rows=rows,
        )

    def at(self, position: Array) -> dict[Expression, Array]:
        """The hyperparameters' variables, from positions along a last axis."""
        return {x: position[..., k, None] for k, x in enumerate(self.position)}

    def scale(self, position: Array, local: Array) -> Array:
        """Each weight's scale. Leading axes are kept."""
        scale = np.ones((*position.shape[:-1], self.n_weights))
        for block in self.scales:
            values = {x: local[..., entries] for x, entries in block.locals.items()}
            (scale[..., block.weights],) = evaluate(
                [block.scale], {**self.at(position), **values, **block.data}
            )
        return scale

    def with_weights(self, draws: Array) -> Array:
        """Change draws of ε, the position and the locals, in place, so that each ε is its β."""
        unit, position, local = np.split(draws, np.cumsum([self.n_weights, len(self.position)]), -1)
        factor_of = np.zeros(self.n_weights + 1, dtype=int)
        factor_of[self.weight_of], factor_of[self.flat] = self.factor_of, 0
        for k, factor in enumerate(evaluate(self.factors, self.at(position))):
            if factor.ndim:
                unit *= np.where(factor_of[:-1] == k, factor, 1.0)
        if self.scales:
            unit *= self.scale(position, local)
        return draws

    def coefficients(self, position: Array, local: Array, unit: Array) -> Array:
        """β at one point, where `unit` is ε."""
        factors = np.array([x.item() for x in evaluate(self.factors, self.at(position))])
        weights = np.append(self.scale(position, local) * unit, 1.0)
        return factors[self.factor_of] * weights[self.weight_of]

    def log_likelihoods(self, position: Array, local: Array, unit: Array) -> list[Array]:
        """The log density of each row of each of `rows`, at one point."""
        z, fixed = self.design @ self.coefficients(position, local, unit), self.at(position)
        return [
            np.broadcast_to(
                evaluate([rows.log_density], {**fixed, **rows.scores(z), **rows.data})[0], rows.size
            )
            + (rows.pools.log_density(z[rows.span]) / rows.size if rows.pools else 0.0)
            for rows in self.rows
        ]

    def log_hyperprior(self, position: Array, local: Array) -> Array:
        """Of the position and the locals. Leading axes are kept."""
        fixed, leading = self.at(position), position.shape[:-1]
        total = np.broadcast_to(evaluate([self.log_prior], fixed)[0], (*leading, 1)).sum(axis=-1)
        for block in self.locals:
            values = {**fixed, block.local: local[..., block.entries], **block.data}
            (density,) = evaluate([block.log_density], values)
            total = total + np.broadcast_to(density, (*leading, len(block.entries))).sum(axis=-1)
        return total


def _ties(model: Model) -> Ties:
    """Each prior as a standard Normal times its scale."""
    priors, scales = list[Locals](), []
    for prior, span in model.spans():
        weights, local, own = np.arange(span.start, span.stop), Expression(), prior.by_column()
        if not len(weights):
            continue
        data = {Expression(): values for values in own.values()}
        prior = replace(prior, **dict(zip(own, data, strict=True)))
        if isinstance(prior, Gaussian):
            scales.append(Scales(weights, prior.scale, {}, data))
            continue
        given_local = prior.given_local(local)
        assert given_local
        density, scale = given_local
        entries = sum(len(each.entries) for each in priors) + np.arange(len(weights))
        priors.append(Locals(entries, local, density))
        scales.append(Scales(weights, scale, {local: entries}, data))
    return Ties(
        tuple(priors), tuple(scales), (1.0,), np.arange(model.size), np.zeros(model.size, int)
    )


def _design(regression: Regression) -> Matrix:
    """With a run of rows for each score. Grouping factors stay sparse."""
    model, (M, N), design = regression.model, regression.data.shape, regression.data.design
    K = model.likelihood.n_scores
    filled = N * K - sum(model.terms[k].size for k in model.factors)
    require_memory(
        40.0 * M * filled, f"Sampling local scales on {M} × {N}", f"Use {option('engine', 'gamp')}."
    )
    if model.factors:
        parts = []
        for term, (_, span) in zip(model.terms, model.spans(), strict=True):
            part = design.mixed.columns(np.arange(span.start, span.stop, K) // K)
            parts.append(part.as_sparse() if term.is_factor else sparse.csc_array(part.filled().T))
        matrix = sparse.csr_array(sparse.hstack(parts))
    else:
        matrix = design.filled().T
    if K == 1:
        return matrix
    by_score = [sparse.kron(matrix, np.eye(K)[[k]], "csr") for k in range(K)]
    return sparse.csr_array(sparse.vstack(by_score))


def _outcome(regression: Regression, model: Model) -> Rows:
    likelihood, y, row_weight = model.likelihood, regression.y, regression.data.weight
    offset, weight = Expression(), Expression()
    data = {Expression(): values for values in likelihood.row_data(y)}
    scores = tuple(Expression() for _ in range(likelihood.n_scores))
    density = weight * likelihood.log_density(list(data), [z + offset for z in scores])
    data |= {offset: regression.offset, weight: row_weight}
    noise = None
    if (precision := likelihood.noise_precision) is not None and np.all(row_weight == 1):
        noise = Noise(y - regression.offset, np.ones(len(y)), precision**-0.5, 0.0)
    return Rows(0, len(y), density, scores, data, noise)
