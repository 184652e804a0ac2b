"""What the spike-and-slab priors share."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import phrase
from bayes_sparse.models.component import Parameter
from bayes_sparse.models.formula import Real, exp, formula, log, maximum, where
from bayes_sparse.models.priors.base import Prior


@dataclass(frozen=True, eq=False)
class _Named(Prior):
    # The names of the entries of the sparsity, which a Series gives.
    features: Any = field(default=(), kw_only=True, repr=False)


class SpikeAndSlab(_Named):
    """A prior whose first parameter, `sparsity`, is the probability that a weight is not 0."""

    has_spike: ClassVar[bool] = True
    sparsity: Parameter

    def __post_init__(self) -> None:
        given = self.inclusion
        if hasattr(given, "iloc") and given.index.tolist() != list(range(len(given))):
            object.__setattr__(self, "features", tuple(map(str, given.index)))
        super().__post_init__()

    def for_features(self, labels: Array) -> Self:
        if not np.ndim(self.inclusion) or self.stated:
            return self
        wanted = [str(label) for label in labels]
        is_named = self.features and (labels.dtype == object or {*wanted} == {*self.features})
        place = {name: j for j, name in enumerate(self.features if is_named else wanted)}
        if lacking := [name for name in wanted if name not in place]:
            raise ValueError(f"The prior's sparsity has no entry for {lacking[0]!r}. Add one.")
        if len(place) != len(self.inclusion):
            raise ValueError(
                "The prior's sparsity must be one number, or one for each of the "
                f"{len(wanted)} features {phrase('of X')}."
            )
        return replace(self.including(self.inclusion[[*map(place.get, wanted)]]), features=())

    @property
    def inclusion(self) -> Parameter:
        return self.sparsity

    def including(self, probability: Parameter) -> Self:
        return replace(self, **{"sparsity": probability})


@formula
def add_spike(
    sparsity: Real, log_slab: Real, factor: Real, mean: Real, variance: Real
) -> tuple[Real, ...]:
    """Mix a point mass at 0 into a slab's moments. The slab's mass is factor × exp(log_slab)."""
    small = exp(-abs(log_slab))
    slab = sparsity * factor * where(log_slab > 0, 1.0, small)
    spike = (1 - sparsity) * where(log_slab > 0, small, 1.0)
    total = slab + spike
    inclusion, exclusion = slab / total, spike / total
    return (
        maximum(log_slab, 0.0) + log(total),
        inclusion * mean,
        inclusion * (variance + exclusion * mean * mean),
        inclusion,
    )


def spike_sites(sparsity: Any, slab: Any) -> Any:
    import numpyro
    from numpyro.distributions import Bernoulli

    included = numpyro.sample("included", Bernoulli(sparsity))
    return numpyro.deterministic("w", included * numpyro.sample("slab", slab))


def slab_second_moment(fixed_sparsity: Any, sparsity: float, second_moment: float) -> float:
    """The slab's E w² that gives the whole prior `second_moment`."""
    return second_moment / float(np.mean(sparsity if fixed_sparsity is None else fixed_sparsity))


def em_sparsity(inclusion: Array) -> float:
    return float(np.clip(inclusion.mean(), 1e-12, 1.0))
