"""From how well each class codes a sample to a decision between the classes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.inference.coding.dictionary_learning import Codebook, Coder, encode

# Each score, with the mean and standard deviation of its coefficient's prior. With nothing held
# out, the means are the rule.
_SCORES = {
    "log residual": (-2.0, 5.0),
    "log objective": (-6.0, 5.0),
    "log penalty": (0.0, 2.0),
    "log distance to the nearest atom": (0.0, 1.0),
    "log density of atoms nearby": (0.0, 1.0),
    "atoms used, in tens": (0.0, 0.3),
    "log size of the code": (0.0, 2.0),
    "size of the negative entries": (0.0, 1.0),
}
RESIDUAL, OBJECTIVE = 0, 1
_BIAS_DEVIATION = 0.5
_SHARPNESS = 8.0  # Of the kernel that measures the density of atoms.


def class_scores(X: Matrix, book: Codebook, coder: Coder, n_scores: int) -> Array:
    """(n_samples, n_scores) for rows of unit length. A row of zeros counts as unexplained."""
    coding = encode(X, book, coder)
    codes, residual = coding.codes, np.maximum(1 - coding.explained, 1e-14)
    scores = [np.log(residual), np.log(residual + coding.penalty)]
    if n_scores > len(scores):
        size, cosines = np.abs(codes).sum(axis=1), X @ book.atoms.T
        scores += [
            np.log(coding.penalty + 0.01 * residual),
            np.log(np.maximum(1 - cosines.max(axis=1), 0) + coding.penalty / 100 + 1e-14),
            np.log(np.exp(_SHARPNESS * cosines).sum(axis=1)),
            np.count_nonzero(codes, axis=1) / 10,
            np.log(size + 0.1),
            (size - codes.sum(axis=1)) / 2,
        ]
    return np.column_stack(scores)


@dataclass(frozen=True)
class DecisionRule:
    """A class's logit is its scores times `coefficients`, plus its `bias`.

    The classes share the coefficients, so the rule extends to a class that it has not seen.
    """

    coefficients: Array  # (n_scores,)
    bias: Array  # (n_classes,)

    def logits(self, scores: Array) -> Array:
        """(n_samples, n_classes) from (n_samples, n_classes, n_scores)."""
        return scores @ self.coefficients + self.bias


def default_rule(decision: str, n_classes: int) -> DecisionRule:
    """The rule before any calibration. The two fixed rules need only the first two scores."""
    coefficients = np.array([mean for mean, _ in _SCORES.values()])
    if decision != "calibrated":
        coefficients = -np.eye(2)[RESIDUAL if decision == "residual" else OBJECTIVE]
    return DecisionRule(coefficients, np.zeros(n_classes))


def fit_rule(decision: str, scores: Array, labels: Array) -> tuple[DecisionRule, Array]:
    """The most probable rule given held-out scores, and each sample's log loss under it.

    The paper's rule and the residual rule are only rescaled, so that they too have a log loss.
    Classes with no held-out sample take no part, and keep a bias of zero.
    """
    from scipy.optimize import minimize

    rule = default_rule(decision, scores.shape[1])
    present, labels = np.unique(labels, return_inverse=True)
    deviation = np.array([deviation for _, deviation in _SCORES.values()])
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
        slopes = error.ravel() @ flat + shift @ basis, bias_deviation * error.sum(axis=0) + bias
        return value, np.concatenate(slopes)

    first = np.zeros(len(basis) + len(present))
    best = minimize(loss, first, jac=True, method="L-BFGS-B", options={"maxcor": 40, "ftol": 1e-12})
    shared, bias = np.split(best.x, [len(basis)])
    rule.bias[present] = bias_deviation * bias
    coefficients = rule.coefficients + deviation * (basis @ shared)
    log_probability = log_softmax(scores @ coefficients + rule.bias[present], axis=1)
    return DecisionRule(coefficients, rule.bias), -log_probability[truth]
