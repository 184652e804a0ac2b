"""Whether z-scores agree with a correlation matrix, which often comes from other people.

The fit learns the matrix's ordinary error. This looks for what it cannot take up: a variant whose
sign is flipped, which it would explain by two effects that cancel, and z-scores that belong to
other variants. Here all effects are taken as Normal, so that the rotated z-scores are independent
with variances c d + τ² d² + λ, and the likeliest of a grid of those is used.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.estimators.glm.variants import Variants
from bayes_sparse.posterior.posterior import Posterior

INFLATIONS = np.geomspace(1, 27, 4)  # c
BACKGROUNDS = np.geomspace(1e-3, 1e3, 9)  # τ²
NOISES = np.geomspace(1e-5, 1e3, 19)  # λ, from the rounding of a z-score to two decimals upwards.
FALSE_ALARMS = 0.001  # The chance that a doubt is raised although all agree.
WELL_PREDICTED = 0.25  # With more of its variance left, a variant's own effect can explain a miss.
LEAST_NAMED = 1.5  # A small panel often seems to flip a smaller z-score, which is no loss.
LARGEST_MISS = 4.0  # In deviations. Once it is flipped back, a variant fits as the others do.
POOR_MATCH = 0.2  # Of the z-scores' mean square. Another ancestry, or another order, leaves more.
CLEARLY = 1.0  # A gain in log likelihood.
MANY_EFFECTS = 8
MOST_FLIPS = 50
NAMED = 10


@dataclass(frozen=True)
class Agreement:
    scores: Array  # The z-scores as score statistics, with the signs that they were given.
    flipped: dict[int, float]  # With the z-score that the others predict.
    is_poor: bool

    @classmethod
    def of(cls, z: Array, n: Array | None, d: Array, vectors: Array) -> Self:
        """`d` and `vectors` are the matrix's eigenvalues, and its eigenvectors as rows."""
        d = np.maximum(d, 0)
        grid = np.array(list(product(INFLATIONS, BACKGROUNDS, NOISES)))
        precisions = 1 / (grid @ [d, d**2, np.ones(len(d))])
        constants = np.log(precisions).sum(axis=1)

        def log_likelihoods(rotated: Array) -> Array:
            return (constants - precisions @ rotated**2) / 2

        def given_the_rest(rotated: Array) -> tuple[Array, Array]:
            """Each variant's precision, and its miss of the others' prediction times that."""
            precision = precisions[log_likelihoods(rotated).argmax()]
            diagonal = np.einsum("ij,ij,i->j", vectors, vectors, precision)
            return diagonal, (precision * rotated) @ vectors

        if n is not None:
            # Some programs divide an estimate by its own standard error, and others by that of no
            # effect. A strong signal shows which, and the first needs scaling (Zou et al. 2022).
            factor = np.sqrt((n - 1) / (z**2 + n - 2))
            as_given, scaled = (log_likelihoods(vectors @ each).max() for each in (z, factor * z))
            log_jacobian = np.sum(np.log(factor**3 * (n - 2) / (n - 1)))
            z = z if as_given > scaled + log_jacobian + CLEARLY else factor * z
        scores, z, rotated = z, z.copy(), vectors @ z
        # Flips hide each other, so all that help are made before any is judged.
        flips: list[int] = []
        diagonal, pull = given_the_rest(rotated)
        while len(flips) < MOST_FLIPS:
            j = int(np.argmax(z * (pull - z * diagonal)))
            trial = rotated - 2 * z[j] * vectors[:, j]
            if (
                j in flips
                or log_likelihoods(trial).max() < log_likelihoods(rotated).max() + CLEARLY
            ):
                break
            rotated, z[j], flips = trial, -z[j], [*flips, j]
            diagonal, pull = given_the_rest(rotated)
        fits, needed = log_likelihoods(rotated), np.log(len(z) / FALSE_ALARMS)
        predicted = z - pull / diagonal
        is_flipped = (
            (2 * z * predicted * diagonal > needed)  # The log odds of this sign against the other.
            & (diagonal > 1 / WELL_PREDICTED)
            & (np.abs(pull) < LARGEST_MISS * np.sqrt(diagonal))
        )
        is_close = grid[:, 2] <= POOR_MATCH * max(np.mean(z**2), 1)
        is_poor = len(flips) == MOST_FLIPS or fits[is_close].max() < fits.max() - needed
        flipped = {j: float(predicted[j]) for j in sorted(flips) if is_flipped[j]}
        return cls(scores, flipped, bool(is_poor))

    def doubts(self, z: Array, names: Sequence[object]) -> list[Doubt]:
        doubts = []
        if self.is_poor:
            finding = (
                "The z-scores fit the correlation matrix badly throughout, so the sets may be "
                "false."
            )
            remedy = (
                "Check that both list the same variants in the same order, for the same alleles, "
                "and that the matrix comes from people of the study's ancestry."
            )
            doubts.append(Doubt("poor-panel", finding, remedy))
        if told := [
            f"{names[j]!r} has z = {z[j]:.1f}, and the others predict {predicted:.1f}"
            for j, predicted in self.flipped.items()
            if abs(z[j]) > LEAST_NAMED
        ]:
            if len(told) > NAMED:
                told[NAMED:] = [f"and {len(told) - NAMED} more"]
            finding = (
                "Some z-scores disagree with the correlation matrix: variant {variants}. They were "
                "left out of the fit."
            )
            remedy = "A flipped allele is the usual cause. Correct the signs, and fit again."
            doubts.append(Doubt("stray-variants", finding, remedy, {"variants": "; ".join(told)}))
        return doubts


def cancelling_doubts(posterior: Posterior, variants: Variants) -> list[Doubt]:
    """Whether many effects are far larger than any z-score, as those that fit errors are."""
    root_n = 1.0 if variants.n is None else np.sqrt(variants.n[variants.usable].mean())
    squares = root_n**2 * np.sum(posterior.mean**2 + posterior.variance)
    is_crowded = posterior.inclusion.sum() > MANY_EFFECTS
    if not (is_crowded and squares > MANY_EFFECTS * np.max(variants.z[variants.usable] ** 2)):
        return []
    finding = (
        "The fit explains the z-scores by many large effects that cancel, so most sets are "
        "probably false."
    )
    remedy = "Give each variant's own {n}, or keep only the variants that were typed in everyone."
    return [Doubt("cancelling-effects", finding, remedy)]
