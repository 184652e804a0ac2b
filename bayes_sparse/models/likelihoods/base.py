"""The interface of a likelihood.

Engines see the rest of the model's belief about one score z as Normal(p, τp). A likelihood's
formulas take (y, p, τp, theta) and return (log_z, s, τs):

- sum-product: log_z is the log of the likelihood averaged over that belief;
- max-sum: log_z is the maximum of log likelihood − (z − p)² / (2τp).

In both, s = d log_z / dp and τs = −ds/dp. Binary labels are ±1 here, and 0 or 1 in NumPyro.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import Doubt, option
from bayes_sparse.models.component import Component, Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula, log, log1p, maximum
from bayes_sparse.models.special import merge, softplus

if TYPE_CHECKING:
    from bayes_sparse.models.likelihoods import risk_sets

# Many weights can fit wide data with no noise at all, and under a loose prior on its log, half the
# posterior would lie there. This gives 5% to noise below a fifth of y's spread.
NOISE_SPREAD = 0.75


@dataclass(frozen=True, eq=False)
class Likelihood(Component):
    """The distribution of an observation given its score z = xᵀw."""

    smooth: ClassVar[bool] = True  # Whether the log likelihood has a second derivative everywhere.
    is_discrete: ClassVar[bool] = False
    is_of_classes: ClassVar[bool] = False
    # Whether one row can show an effect of its own, since nothing else could widen its noise.
    has_fixed_spread: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False  # In the score, so that an expansion is the same anywhere.
    logit_slope: ClassVar[float] = 1.0  # Where calibration starts: log odds for each unit of score.

    @property
    def n_scores(self) -> int:
        """How many scores a row has. Several compete, and so only their differences count."""
        return 1

    @property
    def noise_scale(self) -> Real | None:
        """If y is z plus noise, the parameter `scale` of that."""
        return None

    @property
    def noise_precision(self) -> Real | None:
        """If y is z plus Normal noise, 1 / its variance. Then XᵀX and Xᵀy say all that rows do."""
        return None

    @property
    def is_gaussian(self) -> bool:
        return self.noise_precision is not None

    @property
    def needs_rows(self) -> bool:
        """Whether sums cannot stand for the rows, since it has a kink or a shape to learn."""
        return not self.smooth or (bool(self.free) and not self.is_quadratic)

    def typical_precision(self, y: Array) -> Real:
        """A factor that sums leave out, so that they still serve when the noise changes."""
        return 1.0 if self.noise_precision is None else self.noise_precision

    @property
    def coupling(self) -> "risk_sets.RiskSets | None":
        """What ties the rows together, if they are independent only given a baseline hazard."""
        return None

    def refitted(self, y: Array, weight: Array, s: Array) -> tuple[Array, float]:
        """With a `coupling`: y under a better baseline, and the baseline's own log evidence."""
        raise NotImplementedError

    def shares(self, z: Array) -> Array:
        """With several scores: p, where the log likelihood's curvature is diag(p) − p pᵀ."""
        raise NotImplementedError

    def observe(self, z: Any, y: Any = None) -> Any:
        """Declare the NumPyro site "y", simulating it if `y` is None."""
        import numpyro

        self.require_fixed()
        with numpyro.plate("sample", len(z)):
            return numpyro.sample("y", self.distribution(z), obs=y)

    def distribution(self, z: Any) -> Any:
        """The NumPyro distribution of y."""
        raise NotImplementedError

    def moments(self, y: Real, p: Real, tau_p: Real) -> tuple[Real, ...]:
        """The sum-product formula on NumPy arrays."""
        return self.sum_product()(y, p, tau_p, self.theta())

    def row_data(self, y: Array) -> Array:
        """What `log_density` reads of each row: shape (numbers, rows)."""
        return y[None]

    def row_data_at(self, y: Array, weight: Array, z: Array) -> Array:
        """The same at these scores, (scores, rows), on which it depends under a `coupling`."""
        return self.row_data(y)

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        """One row's log likelihood at its scores, for the sampler. Parameters may be symbols."""
        raise NotImplementedError

    def derivatives(
        self, row: Sequence[Real], z: Sequence[Real], gradient: Callable[..., list[Real]]
    ) -> tuple[Real, list[Real], list[Real]]:
        """`log_density`, its slope in each score, and minus its second derivative in each."""
        value = self.log_density(row, z)
        slopes = gradient(value, z)
        return value, slopes, [-gradient(g, [x])[0] for g, x in zip(slopes, z, strict=True)]

    def proposal_curvature(self, log_density: Real, slope: Real, curvature: Real) -> Real:
        """The curvature, at least 0, of the quadratic that the sampler proposes from."""
        return maximum(curvature, slope * slope / 16)  # So it promises no row more than 8 nats.

    def starting(self, noise_variance: float) -> Self:
        """Fill the free parameters with values to start learning from."""
        return self

    def em_update(self, y: Array, p: Array, tau_p: Array, weight: Array) -> dict[str, Any]:
        """Parameters that raise the rows' evidence. By default they maximise it, one at a time."""
        from scipy.optimize import minimize_scalar

        def best(name: str) -> float:
            def loss(factor: float) -> float:
                moved = replace(self, **{name: getattr(self, name) * np.exp(factor)})
                return -weight @ moved.moments(y, p, tau_p)[0]

            return getattr(self, name) * np.exp(minimize_scalar(loss, bounds=(-0.5, 0.5)).x)

        return {name: best(name) for name in self.domains}

    def check(self, y: Array) -> None:
        """Raise a ValueError for outcomes that cannot occur."""

    def as_score(self, y: Array) -> Array:
        """Outcomes on the scale of the score."""
        return y

    def centre_and_unit(self, y: Array, weight: Array, offset: Array) -> tuple[float, float]:
        """The score that suits all rows, and a bound on how much scores vary about it."""
        scores = self.as_score(y) - offset
        centre = float(np.average(scores, weights=weight))
        return centre, float(np.sqrt(np.average((scores - centre) ** 2, weights=weight)))

    def predictive(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean and variance of y, when z ~ Normal(mean, variance)."""
        raise NotImplementedError

    def cdf(self, y: Array, z: Array) -> Array:
        """The probability of at most y."""
        raise NotImplementedError

    def misfit(self, y: Array, weight: Array, p: Array, tau_p: Array) -> Doubt | None:
        """A doubt, if held-out scores Normal(p, τp) leave errors that this cannot explain."""
        return None


@formula
def add_label_noise(
    kept: tuple[Real, Real, Real], flipped: tuple[Real, Real, Real], noise: Real
) -> tuple[Real, Real, Real]:
    """Mix (log_z, s, τs) for the label as given and for its opposite."""
    log_z, s, curvature, _ = merge(
        (kept[0] + log1p(-noise), kept[1], -kept[2]),
        (flipped[0] + log(maximum(noise, 1e-300)) - 1e300 * (noise == 0), flipped[1], -flipped[2]),
    )
    return log_z, s, -curvature


@dataclass(frozen=True, eq=False)
class BinaryLikelihood(Likelihood):
    """A likelihood for two classes. Each label is flipped with probability `label_noise`."""

    label_noise: Parameter = 0.0
    domains: ClassVar = {"label_noise": Domain.BELOW_HALF}
    is_of_classes: ClassVar[bool] = True

    @property
    def is_noiseless(self) -> bool:
        """Vector instructions take both sides of a branch, so this may pick a shorter formula."""
        return isinstance(self.label_noise, float) and self.label_noise == 0

    def log_weight(self, margin: Any) -> Any:
        """The log likelihood of the margin yz, before label noise."""
        raise NotImplementedError

    def proximal_map(self) -> Formula:
        raise NotImplementedError

    def noisy_log_weight(self, margin: Any) -> Any:
        if self.is_noiseless:
            return self.log_weight(margin)
        kept = log1p(-self.label_noise) + self.log_weight(margin)
        flipped = log(self.label_noise) + self.log_weight(-margin)
        return kept + softplus(flipped - kept)

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        return self.noisy_log_weight(row[0] * z[0])

    def proposal_curvature(self, log_density: Real, slope: Real, curvature: Real) -> Real:
        # A row can gain −log_density at most, and the quadratic should not promise much more.
        return maximum(curvature, slope * slope / (1 - 2 * log_density))

    def distribution(self, z: Any) -> Any:
        from numpyro.distributions import Bernoulli

        # Logits, since NumPyro clamps `probs` and the gradient would vanish in the tails.
        fixed = isinstance(self.label_noise, float)
        return Bernoulli(logits=_compiled_logits()(self, z) if fixed else self.logits(z))

    def logits(self, z: Any) -> Any:
        return self.noisy_log_weight(z) - self.noisy_log_weight(-z)

    def max_sum(self) -> Formula:
        if self.label_noise != 0:
            raise UnsupportedModel(
                f"max-sum needs a proximal map, and {type(self).__name__} with label noise has no "
                f"unique one, because its loss is not convex. Use {option('mode', 'sum-product')}."
            )
        return self.proximal_map()

    def log_odds(self, mean: Real, variance: Real) -> Real:
        """The log odds of the positive label when z ~ Normal(mean, variance)."""
        return self.moments(1.0, mean, variance)[0] - self.moments(-1.0, mean, variance)[0]

    def starting(self, noise_variance: float) -> Self:
        return self.fill(label_noise=0.02)

    def em_update(self, y: Array, p: Array, tau_p: Array, weight: Array) -> dict[str, Any]:
        clean = self.sum_product()(-y, p, tau_p, np.zeros(1))[0]
        flipped = self.label_noise * np.exp(clean - self.moments(y, p, tau_p)[0])
        return {"label_noise": np.clip(np.average(flipped, weights=weight), 1e-9, 0.49)}


@cache
def _compiled_logits() -> Any:
    """Tracing log Φ afresh would be half the cost of a call of `infer`."""
    import jax

    return jax.jit(BinaryLikelihood.logits, static_argnums=0)
