"""The three coders, and the paper's EM that learns atoms and rates for a set of signals.

Equation numbers are those of Xu, Ding and Sun, "Supervised Bayesian sparse coding for
classification". Signals should have a length near 1, which the paper's constants assume.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.jit import kernel
from bayes_sparse._runtime.shapes import booleans, floats
from bayes_sparse._runtime.threads import single_threaded_blas, stop_if_cancelled, thread_map
from bayes_sparse.inference.coding.lasso import (
    Lasso,
    dense,
    row_blocks,
    row_lengths,
    typical_length,
)
from bayes_sparse.inference.driver import Info, iterate

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

PAPER_L1_WEIGHT = 0.15  # μ of equation 7.
_LOG_SUM_SCALE = 0.05  # β of equation 18.
_REWEIGHTINGS = 10
_USUAL_CODE_SIZE = 1.5  # Σ|s| of a unit signal.
_POOL = 2048  # Rows from which the first atoms are chosen.
_SEARCH_WEIGHT = 0.3
_SEARCH_PATIENCE = 6
_RIDGE = 1e-3  # ρ of equation 31.


@dataclass(frozen=True)
class Coder:
    """How codes are penalised. Each kind weights an atom by 2·noise·λ, where λ is

    "bayes"       the mean of the atom's Gamma posterior (equations 23 and 24);
    "l1"          1/beta_0;
    "reweighted"  1/beta_0 at a code of zero, falling as 1/(0.05 + |s|) (equation 18).
    """

    kind: str
    noise: float
    e_step: str = "paper"
    alpha: float = 1.0
    beta: float = 1.0
    beta_0: float = 0.01

    def rate_posterior(self, total_size: Array, n_signals: int) -> tuple[Array, Array]:
        """Equation 22. The paper's simplified E step is the same with α = 0 and β = n·β₀."""
        is_full = self.e_step == "full"
        alpha, beta = (self.alpha, self.beta) if is_full else (0.0, n_signals * self.beta_0)
        return np.full(total_size.shape, alpha + n_signals), beta + total_size

    def rates(self, book: "Codebook") -> Array:
        """λ at a code of zero."""
        return book.rates if self.kind == "bayes" else np.full(len(book.atoms), 1 / self.beta_0)

    def typical_rate(self, n_signals: int, n_atoms: int) -> float:
        """λ if codes of the usual size were spread evenly over the atoms."""
        if self.kind != "bayes":
            return 1 / self.beta_0
        total_size = np.array(_USUAL_CODE_SIZE * n_signals / min(n_signals, n_atoms))
        return float(np.divide(*self.rate_posterior(total_size, n_signals)))

    def is_consistent(self) -> bool:
        return 0 < self.noise < 1e300 and 0 < self.beta_0 < 1e300


@dataclass(frozen=True)
class Codebook:
    """Unit atoms, and the Gamma posterior of their rates given the last codes."""

    atoms: Annotated[Array, floats("atoms", "features")]
    gamma_shape: Annotated[Array, floats("atoms")]
    gamma_rate: Annotated[Array, floats("atoms")]
    usable: Annotated[Array, booleans("atoms")]  # The other atoms always get a code of zero.
    objective: Annotated[Array, floats("rounds", finite=False)]  # Squared residual plus penalty.
    converged: bool
    residual: float = 0.0  # The variance of an entry around its reconstruction, in training.

    @property
    def rates(self) -> Array:
        return self.gamma_shape / self.gamma_rate

    def with_only(self, kept: Array) -> "Codebook":
        fields = (self.atoms, self.gamma_shape, self.gamma_rate, self.usable)
        atoms, shape, rate, usable = (field[kept] for field in fields)
        return Codebook(atoms, shape, rate, usable, self.objective, self.converged, self.residual)

    def rate_distribution(self) -> "rv_frozen":
        from scipy.stats import gamma

        return gamma(self.gamma_shape, scale=1 / self.gamma_rate)

    def is_consistent(self) -> bool:
        return self.atoms.size > 0 and bool(np.all((self.gamma_shape > 0) & (self.gamma_rate > 0)))


@dataclass(frozen=True)
class Coding:
    """Codes, and for each signal the two terms of its objective."""

    codes: Array
    explained: Array  # ‖x‖² − ‖x − sD‖²
    penalty: Array


def sampled_atoms(X: Matrix, n_atoms: int, seed: int, *, fill: bool) -> Array:
    """Atoms drawn from the rows, spread out. If rows run out, `fill` adds random directions."""
    rng = np.random.default_rng(seed)
    order, lengths = rng.permutation(X.shape[0]), np.maximum(row_lengths(X), 1e-300)
    pool = order[lengths[order] > 1e-300][: max(_POOL, n_atoms)]
    pool = pool if len(pool) else order[:1]
    if len(pool) > n_atoms:
        unit = sparse.diags_array(1 / lengths[pool]) @ X[pool]
        with single_threaded_blas():
            cosines, chosen = np.ascontiguousarray(dense(unit @ unit.T)), np.zeros(n_atoms, np.intp)
        pool = pool[chosen[: _spread_out(cosines, rng.random((n_atoms - 1, 6)), chosen)]]
    atoms = dense(X[pool])
    if fill:
        atoms = np.vstack([atoms, rng.standard_normal((n_atoms - len(atoms), X.shape[1]))])
    return atoms / np.maximum(row_lengths(atoms), 1e-300)[:, None]


@kernel
def _spread_out(cosines: Array, draws: Array, chosen: Array) -> int:
    """Greedy k-means++ seeding (Arthur and Vassilvitskii 2007), from a ready Gram matrix.

    Fills `chosen` after its first entry, and returns how far: it skips duplicates.
    """
    nearest, mass = cosines[chosen[0]].copy(), np.empty(len(cosines))
    for count in range(1, len(chosen)):
        total = 0.0
        for i in range(len(mass)):
            mass[i] = total = total + max(1 - 1e-12 - nearest[i], 0.0)
        if total == 0:
            return count
        best = -np.inf
        for k, draw in enumerate(draws[count - 1]):
            candidate = min(np.searchsorted(mass, draw * total, side="right"), len(mass) - 1)
            # Two neighbours often tie exactly, and rounding must not be what separates them.
            row, outcome = cosines[candidate], -1e-9 * k
            for i in range(len(mass)):
                outcome += max(row[i], nearest[i])
            if outcome > best:
                best, chosen[count] = outcome, candidate
        for i in range(len(mass)):
            nearest[i] = max(nearest[i], cosines[chosen[count], i])
    return len(chosen)


def new_codebook(atoms: Array, coder: Coder, n_signals: int) -> Codebook:
    """A codebook that has seen no signal, with all rates equal."""
    ones = np.ones(len(atoms))
    rate = coder.typical_rate(n_signals, len(atoms))
    return Codebook(atoms, ones, ones / rate, ones > 0, np.empty(0), False)


def encode(
    X: Matrix, book: Codebook, coder: Coder, start: Array | None = None, n_jobs: int | None = None
) -> Coding:
    """The most probable codes (equations 7, 18 and 29)."""
    whole = Coding(np.empty((X.shape[0], len(book.atoms))), *np.empty((2, X.shape[0])))

    def keep(rows: slice, _: Array, part: Coding) -> None:
        whole.explained[rows], whole.penalty[rows] = part.explained, part.penalty

    for_each_block(keep, X, book, coder, start, n_jobs, whole.codes)
    return whole


def for_each_block(
    use: Callable[[slice, Array, Coding], None],
    X: Matrix,
    book: Codebook,
    coder: Coder,
    start: Array | None = None,
    n_jobs: int | None = None,
    out: Array | None = None,
) -> None:
    """Code blocks of rows, and `use` each with its correlations while they are in the cache."""
    # An atom that may not be used is zeroed, which keeps the others' numbers.
    lasso = Lasso(book.atoms * book.usable[:, None])
    first_weights = 2 * coder.noise * coder.rates(book)

    def solve_block(rows: slice, correlations: Array, codes: Array) -> int:
        guess = None if start is None else start[rows]
        failures = lasso.solve(correlations, first_weights, codes, guess)
        if coder.kind == "reweighted":
            for _ in range(_REWEIGHTINGS - 1):
                weights = first_weights * _LOG_SUM_SCALE / (_LOG_SUM_SCALE + np.abs(codes))
                failures = lasso.solve(correlations, weights, codes, start=codes)
            weighted_size = np.einsum("ij,ij->i", np.abs(codes), weights)
            penalty = np.log1p(np.abs(codes) / _LOG_SUM_SCALE) @ first_weights * _LOG_SUM_SCALE
        else:
            penalty = weighted_size = np.abs(codes) @ first_weights
        correlations = correlations[:, : lasso.n_atoms]
        # This follows from the optimality conditions, and saves forming sD.
        explained = np.einsum("ij,ij->i", codes, correlations) + weighted_size / 2
        use(rows, correlations, Coding(codes, explained, penalty))
        return failures

    lasso.by_blocks(solve_block, X, n_jobs, out)


def encode_with_gaps(X: Matrix, book: Codebook, coder: Coder, n_jobs: int | None) -> Array:
    """Codes from the entries that are not NaN."""
    if (missing := missing_entries(X)) is None:
        return encode(X, book, coder, n_jobs=n_jobs).codes
    patterns, pattern_of = np.unique(missing, axis=0, return_inverse=True)
    codes = np.empty((len(X), len(book.atoms)))

    def encode_pattern(k: int) -> None:
        rows, seen = pattern_of.ravel() == k, replace(book, atoms=book.atoms * ~patterns[k])
        codes[rows] = encode(np.nan_to_num(X[rows]), seen, coder).codes

    thread_map(encode_pattern, range(len(patterns)), n_jobs)
    return codes


def learn_codebook(
    X: Matrix,
    book: Codebook,
    coder: Coder,
    *,
    max_iter: int,
    tol: float,
    n_jobs: int | None = None,
    progress: Callable[[int, Info], None] | None = None,
) -> Codebook:
    """Alternate codes, rates and atoms, until the objective changes by a share `tol` at most.

    Entries that are NaN take the values that the last round gave them, which is a step of EM too.
    """
    State = tuple[Codebook, Array | None]
    missing = missing_entries(X)
    n_seen = max(X.shape[0] * X.shape[1] - (0 if missing is None else int(missing.sum())), 1)
    X = without_gaps(X)

    def step(state: State) -> tuple[State, Info]:
        book, start = state
        if missing is not None and start is not None:
            X[missing] = (start @ book.atoms)[missing]
        coding = encode(X, book, coder, start, n_jobs)
        error = np.sum(row_lengths(X) ** 2 - coding.explained)
        objective = (error + coding.penalty.sum()) / X.shape[0]
        last = book.objective[-1] if len(book.objective) else np.inf
        total_size, usage, overlap = _moments(X, coding.codes)
        shape, rate = coder.rate_posterior(total_size, X.shape[0])
        atoms = _updated_atoms(book.atoms, usage, overlap, used=total_size > 0)
        history = np.append(book.objective, objective)
        book = Codebook(
            atoms, shape, rate, book.usable, history, False, max(float(error), 0) / n_seen
        )
        change = abs(objective - last) / max(objective, 1e-300)
        return (book, coding.codes), {"objective": objective, "change": change}

    book = replace(book, usable=np.ones(len(book.atoms), bool), objective=np.empty(0))
    first: State = (book, None)
    run = iterate(step, first, tol=tol, max_iter=max_iter, progress=progress)
    book, codes = run.state
    # Without rates to price them out, atoms that these signals never use would fit other signals.
    usable = book.usable if coder.kind == "bayes" or codes is None else codes.any(axis=0)
    return replace(book, usable=np.asarray(usable), converged=run.converged)


def missing_entries(X: Matrix) -> Array | None:
    """Where a dense X is NaN, or None if it is nowhere."""
    return missing if not sparse.issparse(X) and (missing := np.isnan(X)).any() else None


def without_gaps(X: Matrix) -> Matrix:
    """X with each NaN replaced by its column's mean."""
    if (missing := missing_entries(X)) is None:
        return X
    return np.where(missing, np.nansum(X, axis=0) / np.maximum(np.sum(~missing, axis=0), 1), X)


def searched_atoms(X: Array, n_atoms: int, seed: int) -> Array:
    """Unit atoms for signals of any size, by L1 learning that climbs out of local optima.

    At a local optimum one atom usually does the work of two, while another is hardly needed. So
    the one that is missed least is moved into the residuals, for as long as that helps.
    """
    scale = typical_length(row_lengths(without_gaps(X)))
    X, rng = X / scale, np.random.default_rng(seed)
    filled, coder = without_gaps(X), Coder("l1", _SEARCH_WEIGHT / 2, beta_0=1.0)

    def learned(atoms: Array) -> Codebook:
        book = learn_codebook(X, new_codebook(atoms, coder, len(X)), coder, max_iter=100, tol=1e-4)
        return replace(book, usable=np.ones(n_atoms, bool))

    best, failures = learned(sampled_atoms(filled, n_atoms, seed, fill=True)), 0
    while failures < _SEARCH_PATIENCE:
        atoms, codes = best.atoms.copy(), encode(filled, best, coder).codes
        nearest = np.abs(atoms @ atoms.T - np.eye(n_atoms)).max(axis=1)
        spare = np.argsort(np.sum(codes**2, axis=0) * (1 - nearest**2))[failures % n_atoms]
        residuals = np.nan_to_num(X - codes @ atoms)
        errors = row_lengths(residuals)
        if not errors.any():
            break
        row = rng.choice(len(X), p=errors**4 / np.sum(errors**4))
        atoms[spare] = residuals[row] / errors[row]
        if (trial := learned(atoms)).objective[-1] < (1 - 1e-3) * best.objective[-1]:
            best, failures = trial, 0
        else:
            failures += 1
    return best.atoms


def _moments(X: Matrix, codes: Array) -> tuple[Array, Array, Array]:
    """Σ|s| for each atom, SᵀS and SᵀX."""
    if sparse.issparse(X):
        return np.abs(codes).sum(axis=0), codes.T @ codes, codes.T @ X
    n_atoms = codes.shape[1]
    sums = np.zeros(n_atoms), np.zeros((n_atoms, n_atoms)), np.zeros((n_atoms, X.shape[1]))
    for rows in row_blocks(len(codes), max(1, 2**27 // (n_atoms * (n_atoms + X.shape[1])))):
        stop_if_cancelled()
        _add_moments(np.require(X[rows], requirements=["C", "W", "A"]), codes[rows], *sums)
    return sums


@kernel
def _add_moments(X: Array, codes: Array, total_size: Array, usage: Array, overlap: Array) -> None:
    # Codes are mostly zero: dense products would take as long as finding them did.
    support = np.empty(codes.shape[1] + 1, np.uintp)
    for i in range(len(codes)):
        k = 0
        for atom in range(codes.shape[1]):
            support[k] = atom
            k += codes[i, atom] != 0
        for first in range(k):
            atom = support[first]
            code = codes[i, atom]
            total_size[atom] += abs(code)
            for second in range(k):
                usage[atom, support[second]] += code * codes[i, support[second]]
            for feature in range(X.shape[1]):
                overlap[atom, feature] += code * X[i, feature]


def _updated_atoms(atoms: Array, usage: Array, overlap: Array, used: Array) -> Array:
    """Equation 31, then unit length: otherwise atoms grow to evade the penalty."""
    usage = usage[np.ix_(used, used)]
    # Far-out signals can make ρ vanish in rounding.
    usage[np.diag_indices_from(usage)] += max(_RIDGE, 1e-12 * usage.max(initial=0.0))
    fitted = np.linalg.solve(usage, overlap[used])
    lengths = row_lengths(fitted)
    atoms = atoms.copy()
    atoms[np.flatnonzero(used)[lengths > 0]] = fitted[lengths > 0] / lengths[lengths > 0, None]
    return atoms
