"""The spike-and-slab prior whose slab is a mixture of Gaussians."""

from dataclasses import dataclass
from functools import reduce
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula, log, log_add_exp
from bayes_sparse.models.priors.gaussian import gaussian_moments
from bayes_sparse.models.priors.spike import (
    SpikeAndSlab,
    add_spike,
    em_sparsity,
    slab_second_moment,
    spike_sites,
)
from bayes_sparse.models.special import log_normal, merge

DEFAULT_PARTS = 3


@formula
def _part(h: Real, A: Real, theta: Real, k: int) -> tuple[Real, Real, Real]:
    log_z, mean, variance, _ = gaussian_moments(h, A, theta[2 * k + 1 :])
    return log_z + log(theta[2 * k + 2]), mean, variance


@formula
def _slab(h: Real, A: Real, theta: Real) -> tuple[Real, Real, Real]:
    log_z, mean, variance = _part(h, A, theta, 0)
    for k in range(1, len(theta) // 2):
        log_z, mean, variance, _ = merge((log_z, mean, variance), _part(h, A, theta, k))
    return log_z, mean, variance


@formula
def mixture_moments(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    log_z, mean, variance = _slab(h, A, theta)
    return add_spike(theta[0], log_z, 1.0, mean, variance)


@dataclass(frozen=True, eq=False)
class BernoulliGaussianMixture(SpikeAndSlab):
    """p(w) = (1 − sparsity) δ(w) + sparsity Σ_k slab_weights[k] Normal(w; 0, slab_scales[k]²).

    `n_components` is needed only when both lists are learned, and is then 3 unless given.
    """

    sparsity: Parameter = None
    slab_scales: Parameter = None
    slab_weights: Parameter = None
    n_components: int | None = None
    scale_powers: ClassVar = {"slab_scales": 1}
    domains: ClassVar = {
        "sparsity": Domain.PROBABILITY,
        "slab_scales": Domain.POSITIVE,
        "slab_weights": Domain.SIMPLEX,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        lists = (self.slab_scales, self.slab_weights)
        shapes = {np.shape(values) for values in lists if isinstance(values, np.ndarray | float)}
        if self.n_components is not None:
            if not isinstance(self.n_components, Integral) or self.n_components < 1:
                raise ValueError(f"n_components must be 1 or more, not {self.n_components!r}.")
            shapes.add((self.n_components,))
        if len(shapes) > 1 or () in shapes:
            raise ValueError(
                "BernoulliGaussianMixture: slab_scales and slab_weights must be lists with one "
                "entry for each of the n_components."
            )

    def theta(self) -> Array:
        """The sparsity, then each part's scale and weight."""
        self.require_fixed()
        parts = np.column_stack([self.slab_scales, self.slab_weights]).ravel()
        return np.array(np.broadcast_arrays(self.sparsity, *parts), dtype=float)

    def sites(self) -> Any:
        import jax.numpy as jnp
        from numpyro.distributions import Categorical, MixtureSameFamily, Normal

        parts = Normal(0.0, jnp.asarray(self.slab_scales))
        slab = MixtureSameFamily(Categorical(jnp.asarray(self.slab_weights)), parts)
        return spike_sites(self.sparsity, slab)

    def sum_product(self) -> Formula:
        return mixture_moments

    def slab_variance(self) -> Real:
        return sum(p * s**2 for s, p in zip(self.slab_scales, self.slab_weights, strict=True))

    def log_slab(self, w: Real) -> Real:
        parts = zip(self.slab_scales, self.slab_weights, strict=True)
        return reduce(log_add_exp, [log(share) + log_normal(w, scale) for scale, share in parts])

    def by_column(self) -> dict[str, Array]:
        return {"sparsity": self.sparsity} if isinstance(self.sparsity, np.ndarray) else {}

    def matching(self, sparsity: float, second_moment: float) -> Self:
        given = [len(v) for v in (self.slab_scales, self.slab_weights) if v is not None]
        parts = given[0] if given else self.n_components or DEFAULT_PARTS
        weights = np.full(parts, 1 / parts) if self.slab_weights is None else self.slab_weights
        ladder = 2.0 ** np.arange(parts)
        slab = slab_second_moment(self.sparsity, sparsity, second_moment)
        scales = ladder * np.sqrt(slab / (weights @ ladder**2))
        return self.fill(sparsity=sparsity, slab_scales=scales, slab_weights=weights)

    def em_update(self, h: Array, A: Array, free: tuple[str, ...]) -> dict[str, Any]:
        theta = self.theta()
        inclusion, log_slab = self.moments(h, A)[3], _slab(h, A, theta)[0]
        masses, energies = np.empty((2, len(self.slab_scales)))
        for k in range(len(masses)):
            log_z, mean, variance = _part(h, A, theta, k)
            share = inclusion * np.exp(log_z - log_slab) + 1e-300
            masses[k], energies[k] = share.sum(), share @ (mean**2 + variance)
        return {
            "sparsity": em_sparsity(inclusion),
            "slab_scales": np.sqrt(energies / masses),
            "slab_weights": masses / masses.sum(),
        }
