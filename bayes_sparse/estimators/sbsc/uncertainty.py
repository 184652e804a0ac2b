"""The posterior of codes and rates, given a fitted dictionary.

A fit's noise and rates were chosen for sparse point codes, and would make poor error bars. So the
rates only centre a wide prior, and the noise and the rates' common level are learned again.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import warn
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse.fitting.coding import solve_coding
from bayes_sparse.fitting.options import Options
from bayes_sparse.inference.coding.dictionary_learning import Codebook, Coder
from bayes_sparse.inference.coding.lasso import dense
from bayes_sparse.inference.coding.vem import VariationalCoding
from bayes_sparse.structure.coding import POSITIONS, CodingStructure

if TYPE_CHECKING:
    from bayes_sparse.diagnostics.arviz_data import ArviZData
    from bayes_sparse.diagnostics.report import Report

_LOG_SPREAD = 1.5  # Of the log-normal priors on the noise's excess and on the rates' level.
_LEAST_NOISE = 1e-3  # Of the coder's variance, if training left no residual.
_SATURATED = 0.75  # Atoms for each entry of a row.
_TOLERANCE = 0.05  # In posterior standard deviations.


@dataclass(frozen=True)
class CodedRows:
    """Rows in the units of their codebook, with NaN for gaps. `units` takes them to the user's."""

    X: Matrix
    units: Array  # (n_rows, 1)
    book: Codebook

    def posterior(self, coder: Coder, n_jobs: int | None) -> VariationalCoding:
        n_rows, (n_atoms, n_features) = len(self.units), self.book.atoms.shape
        need = 8.0 * (n_rows * (6 * n_features + 20 * n_atoms) + 8 * n_atoms * n_features)
        require_memory(need, f"The posterior of {n_rows} rows", "Pass fewer rows at a time.")
        X, one = dense(self.X), np.zeros(n_rows, int)
        tables = np.zeros((2, len(POSITIONS), 4))
        tables[..., 0] = -((POSITIONS / _LOG_SPREAD) ** 2) / 2
        # Atoms that can fit nearly every entry seen hide the noise, so training sets its floor.
        is_saturated = n_atoms * n_rows > _SATURATED * np.count_nonzero(~np.isnan(X))
        least = np.log(max(is_saturated * self.book.residual / coder.noise, _LEAST_NOISE))
        tables[0, :, 1], tables[1, :, 3] = (least + np.logaddexp(2 * POSITIONS, 0)) / 2, POSITIONS
        alpha = np.full((1, n_atoms), coder.alpha)
        structure = CodingStructure(
            np.nan_to_num(X),
            ~np.isnan(X) / coder.noise,
            self.book.atoms[None],
            one,
            one,
            alpha,
            alpha / coder.rates(self.book),
            hyperparameters=tables,
        )
        posterior = solve_coding(structure, Options("vem", tol=_TOLERANCE, n_jobs=n_jobs))
        assert isinstance(posterior, VariationalCoding)
        if not posterior.converged:
            warn(
                "Variational EM did not converge, so the error bars may be wrong. Use fewer atoms."
            )
        return posterior

    def codes(self, coder: Coder, n_jobs: int | None) -> tuple[Array, Array]:
        """Posterior means and standard deviations."""
        q = self.posterior(coder, n_jobs).codes
        return self.units * q.mean, self.units * np.sqrt(q.variance)

    def filled(self, coder: Coder, n_jobs: int | None) -> tuple[Array, Array]:
        """Each entry's predictive mean and standard deviation, noise included."""
        posterior = self.posterior(coder, n_jobs)
        variance = posterior.reconstruction_variance() + coder.noise * posterior.noise_factor**2
        return self.units * (posterior.codes.mean @ self.book.atoms), self.units * np.sqrt(variance)

    def piece(self, rows: Array, n_atoms: int) -> "CodedRows":
        """These rows, with the atoms of lowest rate."""
        kept = np.sort(np.argsort(self.book.rates, kind="stable")[:n_atoms])
        return CodedRows(self.X[rows], self.units[rows], self.book.with_only(kept))


def to_arviz(
    groups: list[tuple[Array, CodedRows]],
    names: list[str],
    coder: Coder,
    draws: int,
    seed: int,
    n_jobs: int | None,
) -> "ArviZData":
    """`groups` has each dictionary's rows and their numbers. One with no rows keeps its fit."""
    from bayes_sparse.diagnostics import arviz_data

    n_rows = sum(len(at) for at, _ in groups)
    width = max(len(rows.book.atoms) for _, rows in groups)
    require_memory(24.0 * draws * n_rows * width, "Drawing the codes", "Use fewer rows or draws.")
    rng, codes = np.random.default_rng(seed), np.zeros((1, draws, n_rows, width))
    rates, converged = [], True
    for at, rows in groups:
        book = rows.book
        if len(at) == 0:
            rates.append(rng.gamma(book.gamma_shape, 1 / book.gamma_rate, (draws, len(book.atoms))))
            continue
        posterior = rows.posterior(coder, n_jobs)
        drawn, converged = posterior.sample(rng, draws), converged and posterior.converged
        rates.append(drawn["rates"][:, 0])
        codes[0][:, at, : len(book.atoms)] = rows.units * drawn["codes"]
    sites = {"rate": np.hstack(rates)[None]} | ({"codes": codes} if n_rows else {})
    attrs = {
        "inference_method": "vem",
        "converged": int(converged),
        "draws_are": f"{draws} independent draws from the VEM approximation, not a Markov chain",
    }
    dims = {"rate": ["atom"], "codes": ["signal", "atom" if len(groups) == 1 else "own_atom"]}
    return arviz_data.build({"posterior": sites}, dims, {"atom": names}, attrs)


def validate(
    groups: list[CodedRows],
    coder: Coder,
    max_rows: int,
    max_atoms: int,
    seed: int,
    draws: int | None,
) -> "Report":
    """Variational EM against the exact sampler, on some of each class's rows and atoms."""
    from bayes_sparse.models.coding import supervised_sparse_coding
    from bayes_sparse.workflow.inference import validate as validate_model

    rng, groups = np.random.default_rng(seed), [rows for rows in groups if len(rows.units)]
    n_atoms = min(max_atoms, *(len(rows.book.atoms) for rows in groups))
    each = -(-max_rows // len(groups))
    pieces = [r.piece(np.sort(rng.permutation(len(r.units))[:each]), n_atoms) for r in groups]
    posteriors = [piece.posterior(coder, None) for piece in pieces]
    labels = np.repeat(np.arange(len(pieces)), [len(piece.units) for piece in pieces])
    beta = [p.structure.gamma_prior(p.structure.effects(p.position))[1] for p in posteriors]
    noise = np.sqrt(coder.noise) * np.array([[p.noise_factor] for p in posteriors])
    report = validate_model(
        supervised_sparse_coding,
        np.array([piece.book.atoms for piece in pieces]),
        labels,
        np.vstack([dense(piece.X) for piece in pieces]),
        alpha=coder.alpha,
        beta=np.vstack(beta),
        noise_scale=noise[labels],
        method="vem",
        seed=seed,
        draws=draws,
    )
    n_rows, most = sum(len(r.units) for r in groups), max(len(r.book.atoms) for r in groups)
    cut = f"{len(labels)} of {n_rows} rows and {n_atoms} of {most} atoms, solved afresh"
    return report if (len(labels), n_atoms) == (n_rows, most) else replace(report, cut=cut)
