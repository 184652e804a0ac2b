"""Curved effects: for a numeric feature, a penalised spline beside its line.

The spline is a natural cubic one, so it is straight beyond the training range. Its basis is
orthogonal to the line over the training rows, and is scaled so that the roughness penalty is an
equal Normal prior on each weight. It can then be in or out as a whole (Scheipl 2011).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.shapes import floats

MOST_KNOTS = 12  # The penalty sets the smoothness. This only bounds it, much as mgcv's k does.
FEWEST_VALUES = 3  # A line passes through any two.


@dataclass(frozen=True, eq=False)
class Curve:
    column: int  # Of X, once it is encoded.
    knots: Annotated[Array, floats("knots")]
    values: Annotated[Array, floats("knots", "basis")]  # Each of knots − 2 functions at each knot.

    @classmethod
    def learn(cls, column: int, x: Array, weight: Array) -> Self | None:
        """None if x has too few distinct values to bend."""
        distinct, position = np.unique(x[weight > 0], return_inverse=True)
        if len(distinct) < FEWEST_VALUES:
            return None
        share = np.bincount(position, weight[weight > 0]) / weight.sum()
        knots = np.quantile(distinct, np.linspace(0, 1, min(MOST_KNOTS, len(distinct))))
        values = np.linalg.pinv(_slope_changes(knots))
        basis = cls(column, knots, values).basis(distinct)
        centre, means = share @ distinct, share @ basis
        slopes = (share * (distinct - centre)) @ basis / (share @ (distinct - centre) ** 2)
        values = values - means - np.outer(knots - centre, slopes)
        basis = basis - means - np.outer(distinct - centre, slopes)
        # Rotating leaves the prior as it is, and the columns uncorrelated, which engines prefer.
        variances, rotation = np.linalg.eigh((basis.T * share) @ basis)
        return cls(column, knots, values @ rotation[:, ::-1] / np.sqrt(variances.sum()))

    def basis(self, x: Array) -> Array:
        """(rows, knots − 2), with a total variance of 1 over the training rows."""
        from scipy.interpolate import CubicSpline

        start, width = self.knots[0], np.ptp(self.knots)
        spline = CubicSpline((self.knots - start) / width, self.values, bc_type="natural")
        at = (x - start) / width
        inside = np.clip(at, 0, 1)
        return spline(inside) + spline(inside, 1) * (at - inside)[:, None]

    def is_consistent(self) -> bool:
        is_rising = bool(np.all(np.diff(self.knots) > 0))
        return is_rising and len(self.knots) == self.values.shape[1] + 2 > 2


def _slope_changes(knots: Array) -> Array:
    """From a curve's values at the knots, its change of slope at each inner one.

    A change counts in proportion to the spacing there, so a curve may bend most where rows are
    densest. Only a line has none.
    """
    spacing = np.diff(knots) / np.ptp(knots)
    slopes = np.diff(np.eye(len(knots)), axis=0) / spacing[:, None]
    return np.diff(slopes, axis=0) * np.sqrt(spacing[:-1] * spacing[1:])[:, None]


def dense_columns(X: Matrix, columns: Array | list[int]) -> Array:
    return X[:, columns].toarray() if sparse.issparse(X) else X[:, columns]


def with_curves(X: Matrix, curves: Sequence[Curve]) -> Matrix:
    """X, followed by each curve's basis."""
    if not curves:
        return X
    columns = dense_columns(X, [curve.column for curve in curves]).T
    bases = np.hstack([curve.basis(x) for curve, x in zip(curves, columns, strict=True)])
    return sparse.hstack([X, bases], "csr") if sparse.issparse(X) else np.hstack([X, bases])
