"""From how well each class codes a sample to a decision between the classes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import log_softmax

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.shapes import floats
from bayes_sparse.inference.coding.dictionary_learning import (
    Codebook,
    Coder,
    Coding,
    for_each_block,
)

# Each score, with the mean and standard deviation of its coefficient's prior, which come from fits
# to training digits and letters. With nothing held out, the means are the rule.
_SCORES = {
    "log residual": (2.5, 2.0),
    "log objective": (-9.0, 5.0),
    "log penalty": (2.0, 2.0),
    "log distance to the nearest atom": (0.3, 0.7),
    "log density of atoms nearby": (-0.2, 0.7),
    "atoms used, in tens": (0.0, 0.2),
    "log size of the code": (1.6, 1.0),
    "size of the negative entries": (0.0, 0.5),
    "minus the log evidence": (-2.7, 1.0),
    "contrast": (3.7, 1.5),
    "contrast squared": (-0.8, 1.0),
}
RESIDUAL, OBJECTIVE, _EVIDENCE = 0, 1, 8
OWN_SCORES = 9  # The rest come from the regression that sees every class.
_EVIDENCE_NOISE = 0.5  # Its variance, as a share of the codes'.
_BIAS_DEVIATION = 0.5
_SHARPNESS = 8.0  # Of the kernel that measures the density of atoms.


def class_scores(X: Matrix, book: Codebook, coder: Coder, n_scores: int) -> Array:
    """The first scores, up to the last that is one class's own, for rows of unit length.

    A row of zeros counts as unexplained.
    """
    scores = np.empty((X.shape[0], min(n_scores, OWN_SCORES)))
    evidence = _Evidence(book) if n_scores > _EVIDENCE else None

    def score(rows: slice, cosines: Array, coding: Coding) -> None:
        own, residual = scores[rows].T, np.maximum(1 - coding.explained, 1e-14)
        own[:2] = np.log(residual), np.log(residual + coding.penalty)
        if len(own) == 2:
            return
        if not book.usable.all():
            cosines = X[rows] @ book.atoms.T
        size = np.abs(coding.codes).sum(axis=1)
        own[2:_EVIDENCE] = (
            np.log(coding.penalty + 0.01 * residual),
            np.log(np.maximum(1 - cosines.max(axis=1), 0) + coding.penalty / 100 + 1e-14),
            np.log(np.exp(_SHARPNESS * cosines).sum(axis=1)),
            np.count_nonzero(coding.codes, axis=1) / 10,
            np.log(size + 0.1),
            (size - coding.codes.sum(axis=1)) / 2,
        )
        if evidence:
            own[_EVIDENCE] = evidence(X[rows], cosines)

    for_each_block(score, X, book, coder)
    return scores


def with_contrast(scores: Array, contrast: Array) -> Array:
    """All the scores, from the classes' own and the regression's (n_samples, n_classes)."""
    return np.dstack([scores, contrast, np.maximum(contrast, 0) ** 2])


class _Evidence:
    """−2 log p(x | class) for each feature, by the variational bound that makes each code Gaussian.

    A code's deviation is one over its rate, and each row has the overall scale that suits it best.
    """

    def __init__(self, book: Codebook) -> None:
        deviation = book.rates.min() / book.rates
        self.deviation = deviation / np.linalg.norm(deviation)
        scaled = book.atoms * self.deviation[:, None]
        n_atoms, n_features = scaled.shape
        self.is_wide = n_features > n_atoms
        gram = scaled @ scaled.T if self.is_wide else scaled.T @ scaled
        root = np.linalg.cholesky(np.eye(len(gram)) + gram * (n_features / _EVIDENCE_NOISE))
        self.log_determinant = 2 * np.log(root.diagonal()).sum() / n_features
        self.whitener = dtrtri(root.T)[0]
        if self.is_wide:
            self.whitener *= self.deviation[:, None] * np.sqrt(n_features / _EVIDENCE_NOISE)

    def __call__(self, X: Matrix, cosines: Array) -> Array:
        whitened = (cosines if self.is_wide else X) @ self.whitener
        distance = np.einsum("ij,ij->i", whitened, whitened)
        distance = 1 - distance if self.is_wide else np.where(distance > 0, distance, 1.0)
        return np.log(np.maximum(distance, 1e-14)) + self.log_determinant


@dataclass(frozen=True)
class DecisionRule:
    """A class's logit is its scores times `coefficients`, plus its `bias`.

    The classes share the coefficients, so the rule extends to a class that it has not seen.
    """

    coefficients: Annotated[Array, floats("scores")]
    bias: Annotated[Array, floats("classes")]

    def logits(self, scores: Array) -> Array:
        """(n_samples, n_classes) from (n_samples, n_classes, n_scores)."""
        return scores @ self.coefficients + self.bias

    def is_consistent(self) -> bool:
        """A fixed rule takes two scores, and a calibrated one may lack the contrast or evidence."""
        return len(self.coefficients) in (2, _EVIDENCE, OWN_SCORES, len(_SCORES))


def default_rule(decision: str, n_classes: int, n_scores: int = OWN_SCORES) -> DecisionRule:
    """The rule before any calibration. The two fixed rules need only the first two scores."""
    coefficients = np.array([mean for mean, _ in _SCORES.values()])[:n_scores]
    if decision != "calibrated":
        coefficients = -np.eye(2)[RESIDUAL if decision == "residual" else OBJECTIVE]
    return DecisionRule(coefficients, np.zeros(n_classes))


def fit_rule(decision: str, scores: Array, labels: Array) -> tuple[DecisionRule, Array]:
    """The most probable rule given held-out scores, and each sample's log loss under it.

    The paper's rule and the residual rule are only rescaled, so that they too have a log loss.
    Classes with no held-out sample take no part, and keep a bias of zero.
    """
    from scipy.optimize import minimize

    rule = default_rule(decision, *scores.shape[1:])
    present, labels = np.unique(labels, return_inverse=True)
    deviation = np.array([deviation for _, deviation in _SCORES.values()])[: scores.shape[2]]
    bias_deviation = _BIAS_DEVIATION
    if decision != "calibrated":
        deviation, bias_deviation = 30 * np.abs(rule.coefficients), 0.0
    scores = scores[:, present] - scores[:, present].mean(axis=1, keepdims=True)
    start = scores @ rule.coefficients
    # The scores are strongly correlated. In this basis, the optimiser needs few steps.
    flat = (scores * deviation).reshape(-1, len(deviation))
    values, vectors = np.linalg.eigh(flat.T @ flat / len(flat))
    basis = vectors / np.sqrt(np.maximum(values, 0) + 1)
    flat, truth = flat @ basis, (np.arange(len(labels)), labels)

    def loss(parameters: Array) -> tuple[float, Array]:
        shared, bias = np.split(parameters, [len(basis)])
        logits = start + (flat @ shared).reshape(start.shape) + bias_deviation * bias
        log_probability = log_softmax(logits, axis=1)
        error = np.exp(log_probability)
        error[truth] -= 1
        shift = basis @ shared
        value = (shift @ shift + bias @ bias) / 2 - log_probability[truth].sum()
        gradients = error.ravel() @ flat + shift @ basis, bias_deviation * error.sum(axis=0) + bias
        return value, np.concatenate(gradients)

    first = np.zeros(len(basis) + len(present))
    best = minimize(loss, first, jac=True, method="L-BFGS-B", options={"maxcor": 40, "ftol": 1e-12})
    shared, bias = np.split(best.x, [len(basis)])
    rule.bias[present] = bias_deviation * bias
    coefficients = rule.coefficients + deviation * (basis @ shared)
    log_probability = log_softmax(scores @ coefficients + rule.bias[present], axis=1)
    return DecisionRule(coefficients, rule.bias), -log_probability[truth]
