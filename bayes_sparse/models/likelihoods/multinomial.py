"""The multinomial likelihood, for three or more classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax

from bayes_sparse.models.formula import Real, exp, log, maximum, where
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.special import softened


@dataclass(frozen=True, eq=False)
class Multinomial(Likelihood):
    """P(y = k) ∝ exp(z_k), for classes 0 to n_classes − 1. Scores have the classes first."""

    n_classes: int = 3
    is_of_classes: ClassVar[bool] = True

    @property
    def n_scores(self) -> int:
        return self.n_classes

    def shares(self, z: Real) -> Real:
        return softmax(z, axis=0)

    def distribution(self, z: Any) -> Any:
        from numpyro.distributions import Categorical

        return Categorical(logits=z)  # NumPyro has the classes last.

    def moments(self, y: Real, p: Real, tau_p: Real) -> tuple[Real, ...]:
        """For p of shape (classes, rows), and one τp for each row."""
        sharpness = softened(1.0, tau_p)
        logits = (p - p.max(axis=0)) * sharpness
        share = np.exp(logits)
        total = share.sum(axis=0)
        share /= total
        chosen = y.astype(int), np.arange(len(y))
        s = -share
        s[chosen] += 1
        return logits[chosen] - np.log(total), s * sharpness, share * (1 - share) * sharpness**2

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        return self.derivatives(row, z, None)[0]

    def derivatives(self, row: Sequence[Real], z: Sequence[Real], gradient: Any) -> Any:
        # By hand, since differentiating twice in each score takes classes² operations.
        top = reduce(maximum, z)
        parts = [exp(score - top) for score in z]
        total = sum(parts)
        shares = [part * (1 / total) for part in parts]
        marks = [where(abs(row[0] - k) < 0.5, 1.0, 0.0) for k in range(len(z))]
        value = sum(mark * score for mark, score in zip(marks, z, strict=True)) - top - log(total)
        slopes = [mark - share for mark, share in zip(marks, shares, strict=True)]
        return value, slopes, [share * (1 - share) for share in shares]

    def proposal_curvature(self, log_density: Real, slope: Real, curvature: Real) -> Real:
        return maximum(curvature, slope * slope * (1 / (1 - 2 * log_density)))
