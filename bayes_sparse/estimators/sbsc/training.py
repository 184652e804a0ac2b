"""Training SBSC: a codebook for each class, with the noise and the rule chosen on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.clock import is_out_of_time
from bayes_sparse._runtime.cluster import Rows
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.estimators.sbsc.contrast import centres_of, fit_contrast
from bayes_sparse.estimators.sbsc.decision import (
    DecisionRule,
    class_scores,
    default_rule,
    fit_rule,
    with_contrast,
)
from bayes_sparse.estimators.sbsc.embedding import Embedding
from bayes_sparse.estimators.sbsc.prediction import novelty
from bayes_sparse.inference.coding.dictionary_learning import (
    PAPER_L1_WEIGHT,
    Codebook,
    Coder,
    learn_codebook,
    new_codebook,
    sampled_atoms,
)

_FOLDS = 5
_HELD_OUT_ROWS = 3000  # Enough to calibrate; beyond it, tuning would cost more than it gains.
_NOISE_RATIO = 2.0
_NOISE_STEPS = range(-12, 6)
_NEGLIGIBLE_LOSS = 1e-3  # A gain in mean log loss that is not worth a further step.
_SHARED_ROWS = 20_000
_SHARED_ROUNDS = 10
_PIECES = 8  # Tasks into which a light job is cut, for threads or workers.
_TOL = 1e-3


@dataclass(frozen=True)
class TrainingPlan:
    """How one class is trained."""

    coder: Coder
    n_atoms: int
    max_iter: int
    seed: int
    share: float = 0.0  # Of the atoms, that become the contrast's centres.
    shared_atoms: Array | None = None

    def learn(self, X: Matrix, start: Codebook | None = None) -> Codebook:
        if start is None:
            atoms = self.shared_atoms
            if atoms is None:
                atoms = sampled_atoms(X, self.n_atoms, self.seed, fill=False)
            start = new_codebook(atoms, self.coder, X.shape[0])
        return learn_codebook(X, start, self.coder, max_iter=self.max_iter, tol=_TOL)

    def score_held_out(self, X: Matrix, held_out: Matrix, n_scores: int) -> tuple[Array, Array]:
        """The held-out rows' scores, and the class's centres."""
        book = self.learn(X)
        return class_scores(held_out, book, self.coder, n_scores), centres_of(book, self.share)

    def with_noise(self, noise: float) -> "TrainingPlan":
        return replace(self, coder=replace(self.coder, noise=noise))

    def with_shared_atoms(self, rows: Rows, among: Array, n_jobs: int | None) -> "TrainingPlan":
        """Start every class from one dictionary, learned from these rows by the paper's L1."""
        chosen = np.sort(np.random.default_rng(self.seed).permutation(among)[:_SHARED_ROWS])
        (atoms,) = rows.run([(partial(self._learn_shared, n_jobs=n_jobs), [chosen])])
        return replace(self, shared_atoms=atoms)

    def _learn_shared(self, X: Matrix, n_jobs: int | None) -> Array:
        coder = Coder("l1", PAPER_L1_WEIGHT / 2, beta_0=1.0)
        atoms = sampled_atoms(X, self.n_atoms, self.seed, fill=True)
        book = new_codebook(atoms, coder, X.shape[0])
        book = learn_codebook(X, book, coder, max_iter=_SHARED_ROUNDS, tol=_TOL, n_jobs=n_jobs)
        return book.atoms


@dataclass(frozen=True)
class Fold:
    """All rows, in an embedding and with a plan that have not seen those held out."""

    held_out: Array
    embedding: Embedding
    rows: Rows
    plan: TrainingPlan


@dataclass(frozen=True)
class NoiseTrial:
    """What one noise level achieved on held-out rows."""

    noise: float
    rule: DecisionRule
    loss: float
    error: float
    novelty_threshold: float


def held_out_folds(labels: Array, seed: int) -> list[Array]:
    """The rows of stratified folds, only as many as tuning needs; none if classes are too small.

    The only sample of a class is never held out.
    """
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    order = order[np.bincount(labels)[labels[order]] > 1]
    if len(np.unique(labels[order])) < 2:
        return []
    needed = int(np.clip(round(_HELD_OUT_ROWS * _FOLDS / len(order)), 1, min(_FOLDS, len(order))))
    # A large set gives up less than a fifth of its rows.
    spacing = max(_FOLDS, len(order) // _HELD_OUT_ROWS)
    return [np.sort(order[fold::spacing]) for fold in range(needed)]


def class_rows(labels: Array, among: Array) -> list[Array]:
    """For each class, its rows among the given ones."""
    order = among[np.argsort(labels[among], kind="stable")]
    return np.split(order, np.cumsum(np.bincount(labels[among]))[:-1])


def tune(
    folds: list[Fold],
    labels: Array,
    decision: str,
    *,
    search: bool,
    n_jobs: int | None,
    report: Callable[[str], None],
) -> list[NoiseTrial]:
    """Try the plans' noise and, if `search`, walk from it. The trial chosen comes first.

    A step must lower the loss by a standard error, or chance would steer an easy problem.
    """
    everything = np.arange(len(labels))
    training = [class_rows(labels, np.delete(everything, fold.held_out)) for fold in folds]
    truth = labels[np.concatenate([fold.held_out for fold in folds])]
    n_scores = len(default_rule(decision, 0).coefficients)
    trials = {}

    def try_step(step: int) -> _Outcome:
        noise = folds[0].plan.coder.noise * _NOISE_RATIO**step
        parts, centres = [], []
        for fold, classes in zip(folds, training, strict=True):
            score = partial(fold.plan.with_noise(noise).score_held_out, n_scores=n_scores)
            tasks = [(score, [own, fold.held_out]) for own in classes]
            own_scores, own_centres = zip(*fold.rows.run(tasks), strict=True)
            parts.append(np.stack(own_scores, axis=1))
            centres.append(np.concatenate(own_centres))
        scores = np.concatenate(parts)
        rule, losses = fit_rule(decision, scores, truth)
        error, loss = float(np.mean(rule.logits(scores).argmax(axis=1) != truth)), losses.mean()
        trials[step] = NoiseTrial(
            noise, rule, loss, error, float(np.quantile(novelty(scores), 0.95))
        )
        report(f"noise {noise:.2g}: held-out error {error:.2%}, loss {loss:.4f}")
        return _Outcome(losses, scores, centres)

    with single_threaded_blas():
        best = try_step(step := 0)
        for direction in (1, -1) if search else ():
            while step + direction in _NOISE_STEPS and step + direction not in trials:
                if is_out_of_time():
                    break
                gain = best.losses - (outcome := try_step(step + direction)).losses
                if gain.mean() <= max(gain.std() / np.sqrt(len(gain)), _NEGLIGIBLE_LOSS):
                    break
                best, step = outcome, step + direction
        chosen = trials.pop(step)
        if decision == "calibrated":
            contrasts = [
                _held_out_contrast(fold, labels, centres, n_jobs)
                for fold, centres in zip(folds, best.centres, strict=True)
            ]
            scores = with_contrast(best.scores, np.concatenate(contrasts))
            chosen = replace(chosen, rule=fit_rule(decision, scores, truth)[0])
    return [chosen, *trials.values()]


class _Outcome(NamedTuple):
    losses: Array
    scores: Array
    centres: list[Array]  # For each fold.


def _held_out_contrast(fold: Fold, labels: Array, centres: Array, n_jobs: int | None) -> Array:
    among = np.delete(np.arange(len(labels)), fold.held_out)
    contrast = fit_contrast(
        fold.rows, labels, among, fold.embedding, centres, fold.plan.seed, n_jobs
    )
    pieces = np.array_split(fold.held_out, min(len(fold.held_out), _PIECES))
    return np.concatenate(fold.rows.run([(contrast, [piece]) for piece in pieces]))
