"""A Regression's prior and hyperparameters, as the programs and records that the kernel reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logit

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.mcmc.selection.kernel import records
from bayes_sparse.inference.mcmc.selection.kernel.prior import LOG_ODDS, VARIANCE
from bayes_sparse.models.formula import is_symbolic
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.special import log_normal
from bayes_sparse.structure.hyperparameters import Hyperparameters
from bayes_sparse.structure.model import Model
from bayes_sparse.structure.regression import Regression
from bayes_sparse.symbolic import expression as symbolic
from bayes_sparse.symbolic import interpreter
from bayes_sparse.symbolic.expression import Expression, Scalar
from bayes_sparse.symbolic.program import Program


@dataclass(frozen=True)
class Target:
    regression: Regression

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self.regression.hyperparameters

    @property
    def position(self) -> Array:
        """A typical one."""
        return self.regression.start

    @property
    def model(self) -> Model:
        return self.regression.model

    @property
    def K(self) -> int:
        return self.model.likelihood.n_scores

    @property
    def is_gaussian(self) -> bool:
        return self.model.likelihood.is_gaussian

    @property
    def has_normal_slabs(self) -> bool:
        return not any(self.slabs)

    @cached_property
    def starts(self) -> Array:
        """Each feature's first weight, and then the number of weights."""
        return self.model.feature_starts()

    @cached_property
    def first(self) -> Array:
        """The same in columns."""
        return self.starts // self.K

    @cached_property
    def feature_of(self) -> Array:
        """For each column."""
        return np.repeat(np.arange(len(self.first) - 1), np.diff(self.first))

    @cached_property
    def features(self) -> dict[str, Array]:
        blocks = self.model.terms

        def each(values: list[Any], symbol: float) -> Array:
            numbers = [symbol if is_symbolic(value) else value for value in values]
            sizes = [block.size for block in blocks]
            return np.concatenate(list(map(np.broadcast_to, numbers, sizes)))[self.starts[:-1]]

        return {
            "block_of": each(list(range(len(blocks))), 0),
            "variance": each([block.prior.slab_variance() for block in blocks], 1.0),
            "log_odds": logit(each([block.prior.inclusion for block in blocks], 0.5))
            + np.log(each([1.0 if block.odds is None else block.odds for block in blocks], 1.0)),
        }

    @cached_property
    def has_spike(self) -> Array:
        return np.isfinite(self.features["log_odds"])

    @cached_property
    def spiked(self) -> Array:
        return np.flatnonzero(self.has_spike)

    def variances(self, position: Array) -> Array:
        """Each feature's slab variance."""
        by_block = self.derive(position)[VARIANCE::3]
        return self.features["variance"] * by_block[self.features["block_of"]]

    @cached_property
    def likelihood(self) -> tuple[Program, list[Scalar]]:
        """From (row, z, constants) to slopes, curvatures and the log density; and the constants.

        Those are what depends on the hyperparameters alone, and so is computed once for all rows.
        """
        likelihood = self.model.likelihood
        row = [Expression() for _ in likelihood.row_data(self.regression.y[:1])]
        z = [Expression() for _ in range(self.K)]
        value, slopes, curvatures = likelihood.derivatives(row, z, symbolic.gradient)
        pairs = zip(slopes, curvatures, strict=True)
        outputs = [*slopes, *(likelihood.proposal_curvature(value, *two) for two in pairs), value]
        position = set(symbolic.variables(outputs)) - {*row, *z}
        constants = {x: Expression() for x in symbolic.made_of(outputs, position)}
        outputs = symbolic.substitute(outputs, constants)
        return Program.of([*row, *z, *constants.values()], outputs), list(constants)

    @cached_property
    def derive(self) -> Program:
        """From the position to a state's `derived`."""
        precision = self.model.likelihood.typical_precision(self.regression.y)
        outputs = [self.hyperparameters.log_prior, precision]
        for block in self.model.terms:
            variance, inclusion = block.prior.slab_variance(), block.prior.inclusion
            outputs.append(variance if is_symbolic(variance) else 1.0)
            out = symbolic.log1p(-inclusion) if is_symbolic(inclusion) else 0.0
            log_odds = symbolic.log(inclusion) - out if is_symbolic(inclusion) else 0.0
            outputs += [
                log_odds,
                out if block.odds is None else _log_exclusion(block.odds, log_odds),
            ]
        return Program.of(self.hyperparameters.position, [*outputs, *self.likelihood[1]])

    @cached_property
    def slabs(self) -> list[Program | None]:
        return [self._slab(block.prior) for block in self.model.terms]

    def _slab(self, prior: Prior) -> Program | None:
        """From (w, position, the column's parameters) to the log density and its slope.

        None if it is Normal, which a few arbitrary points are enough to show.
        """
        w, own, position = Expression(), prior.slab.by_column(), self.hyperparameters.position
        symbols = {name: Expression() for name in own}
        prior = replace(prior.slab, **symbols)
        inputs, variance = [w, *position, *symbols.values()], prior.slab_variance()
        value = prior.log_slab(w)
        if np.size(variance) == 1:
            variance = variance if is_symbolic(variance) else float(np.ravel(variance)[0])
            typical = [*self.position, *(values[0] for values in own.values())]
            probe = Program.of(inputs, [value, variance])
            scale = np.sqrt(probe([0.0, *typical])[1])
            points = scale * np.array([-3.1, -0.7, 0.0, 0.4, 2.3])
            if np.allclose(probe([points, *typical])[0], log_normal(points, scale)):
                return None
        return Program.of(inputs, [value, *symbolic.gradient(value, [w])])

    @cached_property
    def _slab_data(self) -> Array:
        own = [list(block.prior.slab.by_column().values()) for block in self.model.terms]
        table = np.zeros((self.starts[-1], max(map(len, own))))
        for values, (_, span) in zip(own, self.model.spans(), strict=True):
            table[span, : len(values)] = np.transpose(values) if values else 0
        return np.ascontiguousarray(table[:: self.K])

    def prior_record(
        self, work: Array
    ) -> tuple[records.FeaturePriors, list[records.Routine | None]]:
        """For one chain, with the slabs' routines, which it holds only by address."""
        slabs = [routine_of(slab) if slab else None for slab in self.slabs]
        n_blocks = len(slabs)
        prior = records.FeaturePriors(
            **self.features,
            K=self.K,
            n_columns=self.first[-1],
            n_features=len(self.first) - 1,
            first=self.first,
            feature_of=self.feature_of,
            n_blocks=n_blocks,
            n_spiked=np.bincount(self.features["block_of"][self.spiked], minlength=n_blocks),
            slabs=[slab.address if slab else 0 for slab in slabs],
            slab_data=self._slab_data,
            slab_width=self._slab_data.shape[1],
            n_hyperparameters=len(self.position),
            derive=routine_of(self.derive),
            work=work,
        )
        return prior, slabs

    @cached_property
    def moves_likelihood(self) -> Array:
        """For each hyperparameter."""
        in_rows = symbolic.variables(self.likelihood[1])
        return np.array([x in in_rows for x in self.hyperparameters.position], bool)

    @cached_property
    def _slopes(self) -> tuple[Array, Array]:
        """Of each block's log slab deviation and log odds in the position: (blocks, position)."""
        nudge, n_blocks = 1e-4, len(self.model.terms)
        here = self.derive(self.position)[:, None]
        moved = self.derive(self.position[:, None] + nudge * np.eye(len(self.position)))
        moved = moved.reshape(len(here), -1)[:, : len(self.position)]
        of_deviation = np.log(moved[VARIANCE::3][:n_blocks] / here[VARIANCE::3][:n_blocks]) / 2
        return of_deviation / nudge, (moved - here)[LOG_ODDS::3][:n_blocks] / nudge

    def stretch_direction(self, block: int) -> Array:
        """A step in the position that multiplies a block's slab by about e, or zeros if none."""
        slopes = self._slopes[0][block]
        return slopes / (slopes @ slopes) if slopes.any() else slopes


def _log_exclusion(odds: Array, log_level: Scalar) -> Scalar:
    """The mean log probability of being out, at these relative odds. Like odds are pooled."""
    _, pool, counts = np.unique(
        np.round(2 * np.log(odds.clip(1e-2))), return_inverse=True, return_counts=True
    )
    means, level = np.bincount(pool, odds) / counts, symbolic.exp(log_level)
    shares = zip((counts / len(odds)).tolist(), means.tolist(), strict=True)
    return -sum(share * symbolic.log1p(mean * level) for share, mean in shares)


def routine_of(program: Program) -> records.Routine:
    """With registers for one chain."""
    return records.Routine(
        interpreter=interpreter.address(),
        code=program.code,
        length=len(program.code),
        registers=program.registers(records.LANES),
        outputs=program.outputs,
        n_inputs=program.n_inputs,
        n_outputs=len(program.outputs),
    )
