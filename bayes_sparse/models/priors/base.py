"""The interface of a prior.

Engines see the data's pull on one weight as exp(hw − Aw²/2). A prior's formulas take
(h, A, theta) and return four values:

- sum-product: the log integral of prior × pull, then the mean, variance and P(w ≠ 0);
- max-sum: the maximum of log(prior × pull) up to a constant, where it lies, dw/dh, and w ≠ 0.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.models.component import Component, Parameter
from bayes_sparse.models.formula import Formula, Real


@dataclass(frozen=True, eq=False)
class Prior(Component):
    """An independent prior on each weight."""

    has_spike: ClassVar[bool] = False
    has_normal_slab: ClassVar[bool] = False
    # Multiplying the weights by t multiplies each of these parameters by this power of t.
    scale_powers: ClassVar[dict[str, int]] = {}

    def for_features(self, labels: Array) -> Self:
        """With an inclusion for each of these features, in their order, if it has several."""
        return self

    @property
    def inclusion(self) -> Parameter:
        """P(w ≠ 0) before any data: one number, one for each weight, or None if it is learned."""
        return 1.0

    def including(self, probability: Parameter) -> Self:
        """The same slab with another `inclusion`. A prior with no spike stays as it is."""
        return self

    def for_columns(self, columns: Array) -> Self:
        """The prior of these columns alone."""
        if not np.ndim(self.inclusion):
            return self
        return self.including(self.inclusion[columns] if len(columns) else 0.5)

    @property
    def slab(self) -> Self:
        return self.including(1.0)

    def stretched(self, factor: Real) -> Self:
        """The prior of factor × w. The factor and the parameters may be symbols."""
        changed = {}
        for name, power in self.scale_powers.items():
            value, by = getattr(self, name), factor**power
            changed[name] = tuple(x * by for x in value) if isinstance(value, tuple) else value * by
        return replace(self, **changed)

    def sample_weights(self, n: int) -> Any:
        """Declare the NumPyro sites of `n` weights, and return the weights."""
        import numpyro

        self.require_fixed()
        with numpyro.plate("feature", n):
            return self.sites()

    def sites(self) -> Any:
        """The NumPyro sites of one weight, among them "w"."""
        raise NotImplementedError

    def max_sum(self) -> Formula:
        raise UnsupportedModel(
            f"max-sum needs a proximal map, and {type(self).__name__} has none, because its "
            "point mass makes 0 the mode whatever the data. Use Laplace, or "
            f"{option('mode', 'sum-product')}."
        )

    def moments(self, h: Real, A: Real) -> tuple[Real, ...]:
        """The sum-product formula on NumPy arrays."""
        return self.sum_product()(h, A, self.theta())

    def second_moment(self) -> Real:
        """E w², or a typical w² where the tails are too heavy for that."""
        _, mean, variance, _ = self.moments(np.zeros(1), np.zeros(1))
        return mean**2 + variance

    def slab_variance(self) -> Real:
        """About E w² of the weights that are not 0. Parameters may be symbols."""
        return self.slab.second_moment()

    def log_slab(self, w: Real) -> Real:
        """The log density of a weight that is not 0, for the sampler. Parameters may be symbols."""
        raise NotImplementedError

    def given_local(self, t: Real) -> tuple[Real, Real] | None:
        """For a prior best sampled as Normal given a local t: t's log density, and the scale."""
        return None

    def by_column(self) -> dict[str, Array]:
        """The parameters that have a value for each column."""
        values = {name: getattr(self, name) for name in self.domains}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def matching(self, sparsity: float, second_moment: float) -> Self:
        """Fill the free parameters to give about this sparsity and `second_moment()`."""
        return self

    def em_update(self, h: Array, A: Array, free: tuple[str, ...]) -> dict[str, Any]:
        """The parameters in `free` that maximise the expected log prior, the rest held fixed."""
        raise NotImplementedError
