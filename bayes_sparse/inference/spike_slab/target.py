"""A Regression as the programs and flat arrays that the sampler's kernel reads."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logit

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.spike_slab.kernel.memory import LANES, TILE, Routine
from bayes_sparse.models.formula import is_symbolic
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.special import log_normal
from bayes_sparse.structure.design import DenseDesign
from bayes_sparse.structure.hyperparameters import Hyperparameters
from bayes_sparse.structure.regression import Regression
from bayes_sparse.symbolic import expression as symbolic
from bayes_sparse.symbolic import interpreter
from bayes_sparse.symbolic.expression import Expression, Scalar
from bayes_sparse.symbolic.program import Program

PARTNER_CORRELATION = 0.8  # Less correlated columns each show enough of the pair's signal alone.
PARTNER_PRODUCTS = 1.5e9  # About 30 ms. Beyond that, a partner is sought only among nearby columns.
MOST_DENSIFIED = 4e6  # Entries. A larger sparse design has no partners.
PAIRS = 10  # The most moves of two partners in an iteration. Few posteriors need that move.
# In columns. Each iteration takes up to their cube, and each chain's table their square.
SMALL_SURROGATE, WIDEST_SURROGATE = 128, 400
THINNINGS = 3
MOST_TILED_SCORES = 30  # A tile multiplies a factor for each score, and more could overflow.
_PROBES = np.array([-3.1, -0.7, 0.0, 0.4, 2.3])
# Predicted nanoseconds for one row, of a plain instruction and of a special function.
_PLAIN, _SPECIAL = 0.12, 1.2


@dataclass(frozen=True)
class Target:
    """Every parameter of the structure's model is a number, or a symbol of `hyperparameters`."""

    structure: Regression
    hyperparameters: Hyperparameters
    position: Array  # A typical one.

    def __reduce__(self) -> tuple[type, tuple[Regression, Hyperparameters, Array]]:
        """Travel between processes without what has been worked out, which copies the matrix."""
        structure = replace(self.structure, data=replace(self.structure.data))
        return Target, (structure, self.hyperparameters, self.position)

    @cached_property
    def _likelihood(self) -> tuple[Program, list[Scalar]]:
        """From (row, z, constants) to g, h and the log likelihood; and what the constants are."""
        likelihood = self.structure.model.likelihood
        row = [Expression() for _ in self.row_data]
        z = [Expression() for _ in range(likelihood.n_scores)]
        value, slopes, curvatures = likelihood.derivatives(row, z, symbolic.gradient)
        bends = [
            likelihood.stand_in_curvature(value, *two)
            for two in zip(slopes, curvatures, strict=True)
        ]
        outputs = [*slopes, *bends, value]
        # What depends on the hyperparameters alone is computed once, not for each row.
        by_row: set[Scalar] = {*row, *z}
        used = list(outputs)
        for node in symbolic.in_order(outputs):
            if any(x in by_row for x in node.operands):
                by_row.add(node)
                used += node.operands
        constants = {x: Expression() for x in used if is_symbolic(x) and x not in by_row}
        outputs = symbolic.substitute(outputs, constants)
        return Program.of([*row, *z, *constants.values()], outputs), list(constants)

    @cached_property
    def row_data(self) -> Array:
        return self.structure.model.likelihood.row_data(self.structure.y)

    @cached_property
    def _derived(self) -> Program:
        outputs = [self.hyperparameters.log_prior]
        for block in self.structure.model.blocks:
            variance, inclusion = block.prior.slab_variance(), block.prior.inclusion
            outputs.append(variance if is_symbolic(variance) else 1.0)
            out = symbolic.log1p(-inclusion) if is_symbolic(inclusion) else 0.0
            outputs += [symbolic.log(inclusion) - out if is_symbolic(inclusion) else 0.0, out]
        return Program.of(self.hyperparameters.position, [*outputs, *self._likelihood[1]])

    @cached_property
    def _slabs(self) -> list[Program | None]:
        return [self._slab(block.prior) for block in self.structure.model.blocks]

    def _slab(self, prior: Prior) -> Program | None:
        """From (w, position, the column's parameters) to the log density and its slope.

        None if it is Normal.
        """
        w, own, position = Expression(), _slab_columns(prior), self.hyperparameters.position
        symbols = {name: Expression() for name in own}
        prior = replace(prior.slab, **symbols)
        inputs, variance = [w, *position, *symbols.values()], prior.slab_variance()
        value = prior.log_slab(w)
        if np.size(variance) == 1:
            variance = variance if is_symbolic(variance) else float(np.ravel(variance)[0])
            typical = [*self.position, *(values[0] for values in own.values())]
            probe = Program.of(inputs, [value, variance])
            scale = np.sqrt(probe([0.0, *typical])[1])
            if np.allclose(
                probe([scale * _PROBES, *typical])[0], log_normal(scale * _PROBES, scale)
            ):
                return None
        return Program.of(inputs, [value, *symbolic.gradient(value, [w])])

    @cached_property
    def row_cost(self) -> float:
        code, scores = self._likelihood[0].code, self.structure.model.likelihood.n_scores
        return _PLAIN * (len(code) + 4 * scores) + _SPECIAL * np.sum(code[:, 0] >= interpreter.SQRT)

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the stand-in is the likelihood itself."""
        program, constants = self._likelihood
        if self.structure.model.likelihood.n_scores > 1:
            return False
        given = self._derived(self.position)[len(self._derived.outputs) - len(constants) :]
        z = self.structure.offset[:50] + 10 * np.sqrt(self.variances.max()) * _PROBES[:, None]
        g, h, value = program([*self.row_data[:, :50], z, *given])
        step = z - z[0]
        return np.allclose(h, h[0], atol=0) and np.allclose(
            value, value[0] + step * (g[0] - h[0] * step / 2)
        )

    @cached_property
    def is_exact(self) -> bool:
        """Whether the stand-in gives a single column's true conditional probability."""
        return self.is_quadratic and not any(self._slabs)

    @cached_property
    def first(self) -> Array:
        model = self.structure.model
        return model.feature_starts() // model.likelihood.n_scores

    @cached_property
    def features(self) -> dict[str, Array]:
        model = self.structure.model
        starts, blocks = model.feature_starts()[:-1], model.blocks

        def each(values: list[Any], symbol: float) -> Array:
            numbers = [symbol if is_symbolic(value) else value for value in values]
            sizes = [block.n_columns for block in blocks]
            return np.concatenate(list(map(np.broadcast_to, numbers, sizes)))[starts]

        return {
            "prior_of": each(list(range(len(blocks))), 0),
            "variance": each([block.prior.slab_variance() for block in blocks], 1.0),
            "log_odds": logit(each([block.prior.inclusion for block in blocks], 0.5)),
        }

    @property
    def variances(self) -> Array:
        """Each feature's slab variance at the typical position."""
        by_prior = self._derived(self.position)[1::3]
        return self.features["variance"] * by_prior[self.features["prior_of"]]

    @cached_property
    def spiked(self) -> Array:
        return np.flatnonzero(np.isfinite(self.features["log_odds"]))

    @cached_property
    def arrays(self) -> dict[str, Any]:
        """The fields of a `Sampler` that all chains share."""
        structure, first, position = self.structure, self.first, self.hyperparameters.position
        design, model = structure.data.design, structure.model
        (M, N), K, sizes = design.shape, model.likelihood.n_scores, np.diff(first)
        if isinstance(design, DenseDesign):
            stored = {"values": design.columns, "is_local": np.zeros(len(sizes))}
        else:
            starts = design.starts.astype(np.int64)
            is_local = (4 * np.diff(starts)[first[:-1]] < M) & (sizes * K == 1)
            stored = {"values": design.values, "starts": starts, "rows": design.rows}
            stored |= {"is_sparse": 1, "centre": design.centre, "is_local": is_local}  # type: ignore[dict-item]
        own = [list(_slab_columns(block.prior).values()) for block in model.blocks]
        slab_data = np.zeros((N * K, max(map(len, own))))
        for values, (_, span) in zip(own, model.spans(), strict=True):
            slab_data[span, : len(values)] = np.transpose(values) if values else 0
        always = np.setdiff1d(np.arange(len(sizes)), self.spiked)
        in_rows = symbolic.variables(self._likelihood[1])
        return {
            **stored,
            **self.features,
            **{
                "M": M,
                "K": K,
                "N": N,
                "intercept": N - 1 if structure.data.layout.intercept else -1,
            },
            "row_data": self.row_data,
            "n_row_data": len(self.row_data),
            "row_weight": structure.data.weight,
            "offset": np.tile(structure.offset, K),
            "first": first,
            "feature_of": np.repeat(np.arange(len(sizes)), sizes),
            "partner": self._partners(),
            "always": always,
            "n_always": len(always),
            "slab_data": slab_data[::K],
            "slab_width": slab_data.shape[1],
            "n_priors": len(model.blocks),
            "n_spiked": np.bincount(self.features["prior_of"][self.spiked], minlength=len(own)),
            "n_hyperparameters": len(position),
            "moves_likelihood": [x in in_rows for x in position],
            "stretch_direction": self._stretch_direction(),
            **self._thinning(in_rows),
            "row_cost": self.row_cost,
            "is_quadratic": self.is_quadratic,
            "is_exact": self.is_exact,
            "ignores_shift": K > 1,
        }

    def schedule(self, interest: Array, n_hot: int) -> dict[str, Any]:
        """Visit the most interesting features at every iteration, and the rest in batches."""
        spiked = self.spiked
        n_hot = min(TILE * max(1, -(-n_hot // TILE)), len(spiked))
        order = spiked[np.argsort(-interest[spiked], kind="stable")]
        order[:n_hot].sort()
        order[n_hot:].sort()
        rank = np.zeros(len(interest), int)
        rank[order] = np.arange(len(order))
        size = TILE * max(1, -(-n_hot // TILE))
        fields: dict[str, Any] = {
            "order": order,
            "rank": rank,
            "n_order": len(order),
            "n_hot": n_hot,
        }
        n_paired = np.sum(self.arrays["partner"][order[: n_hot + size]] >= 0)
        fields["pairs_every"] = max(3, int(n_paired / PAIRS))
        fields |= {"batch_size": size, "n_batches": max(1, -(-(len(order) - n_hot) // size))}
        if (tiles := self.tiles_in(order)) is not None:
            priors = np.column_stack(list(self.features.values()))[spiked]
            fields |= {"tiles": tiles, "tile_unit": np.sqrt(self.variances[spiked].mean())}
            fields["has_one_prior"] = np.all(priors == priors[0])
        return fields

    def tiles_in(self, order: Array) -> Array | None:
        """The tiles of the features in this order. Every chain shares them."""
        design = self.structure.data.design
        if self._tiles is None or not isinstance(design, DenseDesign):
            return None
        if not np.array_equal(order, vars(self).get("_tiled", ())):
            for tile, start in zip(self._tiles, range(0, len(order), TILE), strict=True):
                columns = self.first[order[start : start + TILE]]
                tile[:, : len(columns)] = design.columns[columns].T
            vars(self)["_tiled"] = order
        return self._tiles

    @cached_property
    def _tiles(self) -> Array | None:
        """Room for the tiles, if the columns suit them and their squares fit in float32."""
        data, spiked = self.structure.data, self.spiked
        if len(spiked) < TILE // 4 or not isinstance(data.design, DenseDesign):
            return None
        energy = data.energy[self.first[spiked]]
        if np.diff(self.first)[spiked].max() > 1 or not 1e-12 < energy.max() < 1e12:
            return None
        if self.structure.model.likelihood.n_scores > MOST_TILED_SCORES:
            return None
        return np.zeros((-(-len(spiked) // TILE), data.shape[0], TILE), np.float32)

    @cached_property
    def suits_surrogate(self) -> bool:
        """Whether the design is narrow, and so tall that the likelihood is nearly quadratic."""
        design, is_normal = self.structure.data.design, not any(self._slabs)
        (M, N), K = design.shape, self.structure.model.likelihood.n_scores
        if not (isinstance(design, DenseDesign) and is_normal and K == 1 and len(self.spiked)):
            return False
        is_small = self.is_quadratic and min(M, SMALL_SURROGATE) >= N
        return is_small or min(M / (5 if self.is_quadratic else 10), WIDEST_SURROGATE) >= N

    def surrogate(self, frames: list[Array]) -> dict[str, Any]:
        """The mean of the likelihood's quadratic stand-ins at these frames."""
        design, offset = self.structure.data.design, self.structure.offset
        if not (self.suits_surrogate and isinstance(design, DenseDesign)):
            return {}
        z, g, h = np.array(frames)[:, : 3 * len(offset)].reshape(len(frames), 3, -1).swapaxes(0, 1)
        slope, bend = np.mean([g + h * (z - offset), h], axis=1)
        gram = np.zeros(np.add([design.shape[1]] * 2, 1))
        gram[-1, :-1] = gram[:-1, -1] = design.columns @ slope
        for rows in np.array_split(np.arange(len(bend)), 16):  # Lest the design be held twice.
            scaled = design.columns[:, rows] * np.sqrt(bend[rows])
            gram[:-1, :-1] += scaled @ scaled.T
        return {"has_surrogate": 1, "surrogate": np.array([slope, bend]), "gram": gram}

    def routines(self) -> list[Routine | None]:
        """The hyperparameters', the likelihood's and each slab's, with registers for one chain."""
        programs = (self._derived, self._likelihood[0], *self._slabs)
        return [
            None
            if program is None
            else Routine(
                code=program.code,
                length=len(program.code),
                registers=program.registers(LANES),
                outputs=program.outputs,
                n_inputs=program.n_inputs,
                n_outputs=len(program.outputs),
            )
            for program in programs
        ]

    def _stretch_direction(self) -> Array:
        """A step in the position that multiplies the largest prior's slab by about e."""
        size, nudge = len(self.position), 1e-4
        if not size:
            return np.zeros(0)
        k = 1 + 3 * np.bincount(self.features["prior_of"]).argmax()
        moved = self._derived(self.position[:, None] + nudge * np.eye(size))[k]
        slopes = np.log(moved / self._derived(self.position)[k]) / (2 * nudge)
        return slopes / max(slopes @ slopes, 1e-12)

    def _thinning(self, in_rows: Collection[Expression]) -> dict[str, Any]:
        """A step in the position that gives e times the features, and the same total variance."""
        position, spiked, nudge = self.hyperparameters.position, self.spiked, 1e-4
        first, *others = (
            symbolic.variables([block.prior.inclusion, block.prior.slab_variance()])
            for block in self.structure.model.blocks
        )
        is_free = [
            x in first and not any(x in used for used in (in_rows, *others)) for x in position
        ]
        if not (any(is_free) and len(spiked)) or self._slabs[0]:
            return {}
        if self.features["prior_of"][spiked].any() or np.ptp(self.features["log_odds"][spiked]):
            return {}
        here = self._derived(self.position)
        moved = self._derived(self.position[:, None] + nudge * np.diag(is_free))
        slopes = np.array([moved[2] - here[2], np.log(moved[1] / here[1])]) / nudge
        direction = np.linalg.lstsq(slopes, [1, -1], rcond=1e-3)[0] * is_free
        return {"thinning_direction": direction, "n_thinnings": THINNINGS * slopes[0].any()}

    def _partners(self) -> Array:
        """For each feature of one weight with a spike, the most correlated such feature."""
        design, partner = self.structure.data.design, np.full(len(self.first) - 1, -1)
        single = self.spiked[
            np.diff(self.first)[self.spiked] * self.structure.model.likelihood.n_scores == 1
        ]
        M, n = design.shape[0], len(single)
        reach = int(PARTNER_PRODUCTS / (2 * max(M, 100) * max(n, 1)))
        if n < 2 or not reach:
            return partner
        step = int(np.clip(reach, 16, 256))
        if not isinstance(design, DenseDesign) and n * M > MOST_DENSIFIED:
            return partner
        whole, columns = design.dense().T, np.empty((n, M), np.float32)
        for start in range(0, n, 32):
            part = whole[self.first[single[start : start + 32]]]
            norms = np.sqrt(np.einsum("ij,ij->i", part, part)) + 1e-300
            np.divide(part, norms[:, None], out=columns[start : start + 32], casting="same_kind")
        for start in range(0, n, step):
            low, own = max(0, start - reach), np.arange(min(step, n - start))
            products = columns[start : start + step] @ columns[low : start + step + reach].T
            products[own, own + start - low] = 0
            best = np.abs(products, out=products).argmax(axis=1)
            is_close = products[own, best] > PARTNER_CORRELATION
            partner[single[start + own[is_close]]] = single[low + best[is_close]]
        return partner


def _slab_columns(prior: Prior) -> dict[str, Array]:
    return prior.slab.by_column()
