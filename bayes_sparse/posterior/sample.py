"""Draws of the weights, of which only those that are not 0 are kept."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.shapes import Length, floats
from bayes_sparse.posterior.convergence import r_hat_and_ess


@dataclass(frozen=True)
class Sample:
    """A row for each draw, chain after chain. Independent draws count as one chain."""

    weights: Matrix  # CSR. A stored entry means that its weight is included.
    positions: Annotated[Array, floats("draws", "hyperparameters")]  # On the real line.
    hyperparameters: dict[str, Array]
    n_chains: Annotated[int, Length("chains")] = 1
    # With ties: the local scales' positions, and the log likelihood up to a constant.
    locals: Array | None = None
    log_likelihood: Array | None = None

    @property
    def size(self) -> int:
        return self.weights.shape[0]

    @property
    def factor_scales(self) -> list[Array]:
        """The draws of each grouping factor's scale. An approximation's sample has none."""
        return [x for name, x in self.hyperparameters.items() if name.startswith("group_scale")]

    def moments(self) -> tuple[Array, Array, Array]:
        """Each weight's mean, variance and share of draws in which it is included."""
        stored, n = self.weights, self.weights.shape[1]
        count = np.bincount(stored.indices, minlength=n)
        mean = np.bincount(stored.indices, stored.data, n) / self.size
        squares = np.bincount(stored.indices, (stored.data - mean[stored.indices]) ** 2, n)
        return mean, (squares + (self.size - count) * mean**2) / self.size, count / self.size

    def rows(self, count: int) -> Array:
        """`count` draws, spread evenly. Draws repeat if there are too few."""
        return np.arange(count) * self.size // count

    def thinned(self, draws: int, chains: int) -> "Sample":
        """As this many chains of this many draws. One chain takes them from all."""
        rows = self.rows(draws * chains)
        values = {name: each[rows] for name, each in self.hyperparameters.items()}
        return replace(
            self,
            weights=self.weights[rows],
            positions=self.positions[rows],
            hyperparameters=values,
            n_chains=chains,
        )

    def at_most(self, count: int) -> "Sample":
        """The same chains, thinned to `count` draws in all if they have more."""
        return self.thinned(min(self.size, count) // self.n_chains, self.n_chains)

    def monte_carlo_errors(self, columns: Array) -> tuple[Array, Array, Array, Array]:
        """For some weights: the errors of inclusion and of the mean, R-hat and ESS."""
        values = self.weights[:, columns].toarray()
        both = np.hstack([values != 0, values]).reshape(self.n_chains, -1, 2 * len(columns))
        r_hat, ess = r_hat_and_ess(both, ranked=False)
        errors = both.std(axis=(0, 1)) / np.sqrt(np.nan_to_num(ess, nan=self.size))
        return (
            *errors.reshape(2, -1),
            np.fmax(*r_hat.reshape(2, -1)),
            np.fmin(*ess.reshape(2, -1)),
        )

    def is_consistent(self) -> bool:
        return (
            isinstance(self.weights, sparse.csr_array | sparse.csr_matrix)
            and self.size == len(self.positions) > 0
            and self.size % self.n_chains == 0
            and all(each.shape == (self.size,) for each in self.hyperparameters.values())
            and bool(np.isfinite(self.weights.data).all())
        )
