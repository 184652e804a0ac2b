"""The cumulative odds likelihood, for ordered classes (McCullagh 1980)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, exp, formula, log, log1p, minimum, where
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.likelihoods.logistic import smoothed_logistic
from bayes_sparse.models.special import softplus

FAR = 1e4  # The cutpoint that stands for infinity, at either end.


@formula
def ordinal_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    """The difference of two logistic terms, taken on the side where both are small."""
    low, high = -FAR + 0 * y, FAR + 0 * y
    for k in range(len(theta)):
        low, high = where(y == k + 1, theta[k], low), where(y == k, theta[k], high)
    is_above = 2 * p > low + high
    side = where(is_above, -1.0, 1.0)
    whole = smoothed_logistic(side, p - where(is_above, high, low), tau_p)
    beyond = smoothed_logistic(side, p - where(is_above, low, high), tau_p)
    ratio = minimum(exp(beyond[0] - whole[0]), 1 - 1e-12)
    odds, apart = ratio / (1 - ratio), whole[1] - beyond[1]
    tau_s = whole[2] + odds * (whole[2] - beyond[2]) + odds * (1 + odds) * apart * apart
    return whole[0] + log1p(-ratio), whole[1] + odds * apart, tau_s


@dataclass(frozen=True, eq=False)
class Ordinal(Likelihood):
    """P(y ≤ k) = 1 / (1 + exp(z − c_k)), for classes from 0 on.

    `gaps` lie between successive cutpoints c. The cutpoint nearest the median class is 0, since the
    intercept takes its place. `frequencies` are the classes' shares, which an estimator counts.
    """

    gaps: Parameter = None
    frequencies: Parameter = None
    domains: ClassVar = {"gaps": Domain.POSITIVE, "frequencies": Domain.SIMPLEX}
    site_names: ClassVar = {"gaps": "cutpoint_gap"}
    is_of_classes: ClassVar[bool] = True

    def cutpoints(self) -> list[Real]:
        """Parameters may be symbols."""
        points = list(accumulate(self.gaps, initial=0.0))
        middle = np.abs(np.cumsum(self.frequencies)[:-1] - 0.5).argmin()
        return [point - points[middle] for point in points]

    def theta(self) -> Array:
        self.require_fixed()
        return np.array(self.cutpoints())

    def distribution(self, z: Any) -> Any:
        import jax.numpy as jnp
        from numpyro.distributions import Categorical

        logits = [self.log_density([*mark], [z]) for mark in np.eye(len(self.frequencies))]
        return Categorical(logits=jnp.stack(logits, axis=-1))

    def sum_product(self) -> Formula:
        return ordinal_moments

    def max_sum(self) -> Formula:
        raise UnsupportedModel(
            f"Ordered classes have no penalised optimum here. Use {option('mode', 'sum-product')}."
        )

    def row_data(self, y: Array) -> Array:
        """A mark for each class."""
        return 1.0 * (y == np.arange(len(self.frequencies))[:, None])

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        """σ(high − z) − σ(low − z) is σ(high − z) σ(z − low) (1 − exp(low − high))."""

        def own(values: Sequence[Real]) -> Real:
            return sum(mark * value for mark, value in zip(row, values, strict=True))

        points = self.cutpoints()
        widths = [0.0, *(log(1 - exp(-gap)) for gap in self.gaps), 0.0]
        below = (1 - row[0]) * softplus(own([0.0, *points]) - z[0])
        above = (1 - row[-1]) * softplus(z[0] - own([*points, 0.0]))
        return own(widths) - below - above

    def starting(self, noise_variance: float) -> Self:
        return self.fill(gaps=np.diff(logit(np.cumsum(self.frequencies)[:-1])))

    def em_update(self, y: Array, p: Array, tau_p: Array, weight: Array) -> dict[str, Any]:
        from scipy.optimize import minimize

        def loss(steps: Array) -> float:
            return -weight @ replace(self, gaps=self.gaps * np.exp(steps)).moments(y, p, tau_p)[0]

        bounds = [(-0.5, 0.5)] * len(self.gaps)
        return {"gaps": self.gaps * np.exp(minimize(loss, 0 * self.gaps, bounds=bounds).x)}
