"""Supervised Bayesian sparse coding: one dictionary for each class, and the best coder wins."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import DaskRows, Rows
from bayes_sparse._runtime.errors import warn
from bayes_sparse.estimators.censoring import check_not_follow_up
from bayes_sparse.estimators.sbsc import training
from bayes_sparse.estimators.sbsc.base import CodingEstimator
from bayes_sparse.estimators.sbsc.contrast import Contrast, centres_of, fit_contrast, share_of_atoms
from bayes_sparse.estimators.sbsc.decision import OWN_SCORES, DecisionRule, default_rule
from bayes_sparse.estimators.sbsc.embedding import Embedding, fit_embedding
from bayes_sparse.estimators.sbsc.prediction import Predictor, novelty
from bayes_sparse.estimators.sbsc.uncertainty import CodedRows
from bayes_sparse.inference.coding.dictionary_learning import Codebook, Coder

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

Label: TypeAlias = str | float | np.generic
_FIRST_WEIGHT = 0.2  # The search for the noise starts where a typical atom has this weight.


class SBSCClassifier(ClassifierMixin, CodingEstimator):
    """Classify by which class's dictionary codes a sample best (Xu, Ding and Sun 2014).

    In class c, the code of x minimises ‖x − sD_c‖² + Σ_j 2σ²λ_cj |s_j|, with x at unit length.
    X may be dense, sparse or a Dask array. docs/sbsc.md describes the method.

    Parameters
    ----------
    coder : "bayes", "l1" or "reweighted"
        Where λ comes from: a Gamma posterior for each class and atom; the constant 1/beta_0; or
        ten rounds of reweighting by the sample's own code.
    n_atoms : int
        Atoms in each class. With `init="class"`, a class has no more atoms than samples.
    noise : "auto" or float
        σ². "auto" chooses it on held-out training rows.
    init : "class" or "shared"
        Start each class from its own samples or, as the paper does, from one L1 dictionary.
    decision : "calibrated", "paper" or "residual"
        A rule fitted to held-out scores, which alone gives `predict_proba`; the lowest residual
        plus penalty; or the lowest residual.
    whiten : "auto", True or False
        Centre the features, and damp the directions in which classes vary most. "auto" does so
        for dense input only, so that sparse input stays sparse.
    e_step : "paper" or "full"
        E[λ] = 1 / (beta_0 + mean |s|), or (alpha + n) / (beta + Σ|s|).
    alpha, beta, beta_0 : float
    max_iter : int
        EM rounds. They are few on purpose: further rounds concentrate a class on fewer atoms.
    warm_start : bool
        Keep the last fit's noise and whitening, and continue from its classes' dictionaries.
    backend : "numba" or "jax"
        Both run the compiled solver.
    verbose : bool
        Print progress to standard error.
    n_jobs : int, optional
        Threads; -1 is every core. The answer does not depend on it.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_, noise_, mean_
    dictionaries_, rates_, rate_posteriors_, history_ : lists with an entry for each class
        Its atoms, as differences from `mean_`; the means of their λ; the posterior of λ, as a
        frozen `scipy.stats.gamma`; the objective in each round.
    components_ : all the dictionaries, stacked as the columns of `transform` are
    tuning_ : dict of "noise", "loss" and "error" on held-out rows, the chosen level first
    novelty_threshold_ : the `novelty_score` that 5% of held-out rows exceed; None without any
    """

    _choices: ClassVar[dict[str, tuple[str | bool, ...]]] = {
        **CodingEstimator._choices,
        "whiten": ("auto", True, False),
        "init": ("class", "shared"),
        "decision": ("calibrated", "paper", "residual"),
    }

    def __init__(
        self,
        coder: str = "bayes",
        n_atoms: int = 256,
        noise: float | str = "auto",
        init: str = "class",
        decision: str = "calibrated",
        *,
        whiten: bool | str = "auto",
        e_step: str = "paper",
        alpha: float = 1.0,
        beta: float = 1.0,
        beta_0: float = 0.1,
        max_iter: int = 4,
        warm_start: bool = False,
        backend: str = "numba",
        verbose: bool = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.coder = coder
        self.n_atoms = n_atoms
        self.noise = noise
        self.init = init
        self.decision = decision
        self.whiten = whiten
        self.e_step = e_step
        self.alpha = alpha
        self.beta = beta
        self.beta_0 = beta_0
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.backend = backend
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Matrix, y: Matrix) -> "SBSCClassifier":
        """Tune on held-out rows, then learn each class from all of its rows."""
        self._check_options()
        check_not_follow_up(X, y)
        with self._fitting() as report:
            self._fit(X, y, report)
        return self

    def _fit(self, X: Matrix, y: Matrix, report: Callable[[str], None]) -> None:
        resume = self.warm_start and hasattr(self, "codebooks_")
        rows = self._rows(X, reset=not resume)
        classes, labels = _encoded_labels(y, rows.n_rows)
        sizes = np.bincount(labels)
        n_atoms = np.clip(sizes, self.n_atoms if self.init == "shared" else 1, self.n_atoms)
        if not isinstance(rows, DaskRows):
            self._require_memory(sizes, n_atoms)
        rows = rows.persisted()
        coder = self._make_coder(1.0 if self.noise == "auto" else float(self.noise))
        if self.noise == "auto":
            rate = coder.typical_rate(int(np.median(sizes)), self.n_atoms)
            coder = replace(coder, noise=self.noise_ if resume else _FIRST_WEIGHT / (2 * rate))
        share = share_of_atoms(n_atoms.sum(), len(labels), self.n_features_in_)
        plan = training.TrainingPlan(coder, self.n_atoms, self.max_iter, self._seed(), share)

        trials = self._tune(rows, labels, plan, report, search=self.noise == "auto" and not resume)
        rule = default_rule(self.decision, len(classes))
        if trials:
            plan = plan.with_noise(trials[0].noise)
            rule = trials[0].rule if self.decision == "calibrated" else rule

        report(f"learning {len(classes)} classes at noise {plan.coder.noise:.2g}")
        everything = np.arange(len(labels))
        kept = self.embedding_ if resume else None
        embedding, rows, plan = self._prepared(rows, labels, everything, plan, report, kept)
        earlier = dict(zip(self.classes_, self.codebooks_, strict=True)) if resume else {}
        by_class = zip(classes, training.class_rows(labels, everything), strict=True)
        tasks = [(partial(plan.learn, start=earlier.get(c)), [own]) for c, own in by_class]
        books = rows.run(tasks, lambda done, total: report(f"learned class {done} of {total}"))
        contrast = None
        if len(rule.coefficients) > OWN_SCORES:
            centres = np.concatenate([centres_of(book, share) for book in books])
            contrast = fit_contrast(
                rows, labels, everything, embedding, centres, plan.seed, self._n_jobs
            )
        self.codebooks_: list[Codebook] = books
        self.contrast_: Contrast | None = contrast
        self.classes_: Array = classes
        self.embedding_: Embedding = embedding
        self.coder_: Coder = plan.coder
        self.rule_: DecisionRule = rule
        self.shared_atoms_ = plan.shared_atoms
        self.novelty_threshold_ = trials[0].novelty_threshold if trials else None
        self.tuning_ = {
            name: np.array([getattr(trial, name) for trial in trials])
            for name in ("noise", "loss", "error")
        }

    def add_class(self, X: Matrix, label: Label) -> "SBSCClassifier":
        """Learn one more class from its samples. The other classes and the tuning are kept."""
        check_is_fitted(self)
        if np.ndim(label) != 0:
            raise ValueError("label must be one label, which all rows of X have.")
        classes = unique_labels(self.classes_, [label])
        if len(classes) == len(self.classes_):
            raise ValueError(f"{label!r} is already a class. To change a class, fit again.")
        rows = self._rows(X, reset=False).transformed(self.embedding_)
        options = (self._predictor().coder, self.n_atoms, self.max_iter, seed := self._seed())
        plan = training.TrainingPlan(*options, shared_atoms=self.shared_atoms_)
        with self._fitting():
            (book,) = rows.run([(plan.learn, [np.arange(rows.n_rows)])])
        at = int(np.searchsorted(classes, label))
        if self.contrast_:
            some = np.random.default_rng(seed).permutation(rows.n_rows)[
                : len(self.contrast_.centres)
            ]
            extend = partial(self.contrast_.with_class, at, book=book)
            (self.contrast_,) = rows.run([(extend, [np.sort(some)])])
        self.codebooks_ = [*self.codebooks_[:at], book, *self.codebooks_[at:]]
        self.rule_ = replace(self.rule_, bias=np.insert(self.rule_.bias, at, 0.0))
        self.classes_ = classes
        return self

    def predict(self, X: Matrix) -> Array:
        """The best class for each row."""
        winners = self._apply(Predictor.winners, X)
        return self.classes_[winners]

    def decision_function(self, X: Matrix) -> Array:
        """Higher is better: (n_samples, n_classes), or with two classes the second's lead."""
        logits = self._apply(Predictor.logits, X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    @available_if(lambda self: self.decision == "calibrated")
    def predict_proba(self, X: Matrix) -> Array:
        """Probabilities, (n_samples, n_classes)."""
        return softmax(self._apply(Predictor.logits, X), axis=1)

    def novelty_score(self, X: Matrix) -> Array:
        """From 0 to 1: the share of each row that no class explains. See `novelty_threshold_`."""
        return self._apply(partial(Predictor.summarise, summary=novelty), X)

    def transform(self, X: Matrix, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Each row's code in its predicted class, among zeros for the other classes' atoms.

        With `return_std`, the codes' posterior means and standard deviations.
        """
        if return_std:
            groups, first = self._coded_rows(X, None), 0
            both = np.zeros((2, sum(len(at) for at, _ in groups), self._n_features_out))
            for at, rows in groups:
                own = slice(first, first := first + len(rows.book.atoms))
                both[:, at, own] = rows.codes(self.coder_, self._n_jobs) if len(at) else 0.0
            return both[0], both[1]
        return self._apply(Predictor.winning_codes, X, lambda: self._n_features_out)

    def inverse_transform(self, X: Matrix) -> Array:
        """Samples rebuilt from the codes that `transform` gives: `mean_ + X @ components_`."""
        return super().inverse_transform(X) + self.mean_

    def encode(
        self, X: Matrix, label: Label, return_std: bool = False
    ) -> Array | tuple[Array, Array]:
        """As `transform`, for all rows in the dictionary of one class: (n_samples, its atoms)."""
        check_is_fitted(self)
        book = self.codebooks_[self._position(label)]
        if return_std:
            X, lengths = self.embedding_.with_lengths(self._in_memory(X))
            return CodedRows(X, lengths[:, None], book).codes(self.coder_, self._n_jobs)
        return self._apply(partial(Predictor.codes, book=book), X, lambda: len(book.atoms))

    @property
    def noise_(self) -> float:
        return self.coder_.noise

    @property
    def mean_(self) -> Array:
        return self.embedding_.mean

    @property
    def dictionaries_(self) -> list[Array]:
        return [self.embedding_.in_input_space(book.atoms) for book in self.codebooks_]

    @property
    def components_(self) -> Array:
        return np.concatenate(self.dictionaries_)

    @property
    def rates_(self) -> list[Array]:
        return [book.rates for book in self.codebooks_]

    @property
    def rate_posteriors_(self) -> list["rv_frozen"]:
        return [book.rate_distribution() for book in self.codebooks_]

    @property
    def history_(self) -> list[Array]:
        return [book.objective for book in self.codebooks_]

    @property
    def n_iter_(self) -> int:
        return max(map(len, self.history_))

    def _position(self, label: Label) -> int:
        if label not in (known := self.classes_.tolist()):
            raise ValueError(f"{label!r} is not one of the classes, {known}.")
        return known.index(label)

    def _coded_rows(self, X: Matrix, y: Matrix) -> list[tuple[Array, CodedRows]]:
        X = self._in_memory(X)
        if y is None:
            labels = self._predictor().winners(X) if X.shape[0] else np.empty(0)
        else:
            labels = np.array([self._position(label) for label in column_or_1d(y).tolist()])
            check_consistent_length(X, labels)
        X, lengths = self.embedding_.with_lengths(X)
        by_class = (np.flatnonzero(labels == c) for c in range(len(self.classes_)))
        pairs = zip(by_class, self.codebooks_, strict=True)
        return [(at, CodedRows(X[at], lengths[at, None], book)) for at, book in pairs]

    def _atom_names(self) -> list[str]:
        pairs = zip(self.classes_, self.codebooks_, strict=True)
        return [f"{label}: {j}" for label, book in pairs for j in range(len(book.atoms))]

    def _tune(
        self,
        rows: Rows,
        labels: Array,
        plan: training.TrainingPlan,
        report: Callable[[str], None],
        search: bool,
    ) -> list[training.NoiseTrial]:
        if not search and self.decision != "calibrated":
            return []
        if not (folds := training.held_out_folds(labels, plan.seed)):
            warn(
                "Fewer than two classes have a second sample, so none can be held out: the noise "
                "is not tuned and probabilities are not calibrated. Add samples if you need them."
            )
            return []
        prepared = []
        for held_out in folds:
            among = np.delete(np.arange(len(labels)), held_out)
            prepared.append(
                training.Fold(held_out, *self._prepared(rows, labels, among, plan, report))
            )
        return training.tune(
            prepared, labels, self.decision, search=search, n_jobs=self._n_jobs, report=report
        )

    def _prepared(
        self,
        rows: Rows,
        labels: Array,
        among: Array,
        plan: training.TrainingPlan,
        report: Callable[[str], None],
        embedding: Embedding | None = None,
    ) -> tuple[Embedding, Rows, training.TrainingPlan]:
        """What the classes have in common, learned from the rows `among` alone."""
        if embedding is None:
            options = (self.n_features_in_, self.whiten, plan.seed)
            embedding = fit_embedding(rows, labels, among, *options)
        rows = rows.transformed(partial(embedding.on_threads, n_jobs=self._n_jobs)).persisted()
        if self.init == "shared":
            report("learning the shared dictionary")
            plan = plan.with_shared_atoms(rows, among, self._n_jobs)
        return embedding, rows, plan

    def _predictor(self) -> Predictor:
        return Predictor(
            self.codebooks_, self.coder_, self.rule_, self.embedding_, self.contrast_, self._n_jobs
        )

    def _apply(
        self, method: Callable[..., Array], X: Matrix, width: Callable[[], int] | None = None
    ) -> Array:
        """A predictor's method on every row. With a `width`, a Dask array's result stays lazy."""
        check_is_fitted(self)
        rows, function = self._rows(X, reset=False), partial(method, self._predictor())
        if width and isinstance(rows, DaskRows):
            return rows.lazy(function, width())
        return rows.collect(function)


def _encoded_labels(y: Matrix, n_rows: int) -> tuple[Array, Array]:
    if y is None:
        raise ValueError("SBSCClassifier requires y to be passed, but the target y is None.")
    y = column_or_1d(y, warn=True)
    assert_all_finite(y, input_name="y")
    if len(y) != n_rows:
        raise ValueError(f"Inconsistent numbers of samples: X has {n_rows} and y has {len(y)}.")
    if y.dtype == object and len({isinstance(label, str) for label in y}) > 1:
        raise ValueError("y mixes text with numbers or missing labels; use labels of one kind.")
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; at least 2 are needed.")
    return classes, labels
