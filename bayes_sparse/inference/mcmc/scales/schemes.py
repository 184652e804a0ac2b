"""The two ways to sample a hierarchy: what each needs, what it costs, and how it warms up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.clock import is_out_of_time
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.threads import stop_if_cancelled
from bayes_sparse.inference.costs import DENSE_PRODUCT, SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.parts.envelope import EnvelopeRoot, EnvelopeRows
from bayes_sparse.inference.mcmc.parts.leapfrog import new_trajectory
from bayes_sparse.inference.mcmc.scales.approximation import (
    Approximation,
    RowCurvature,
    meeting_columns,
)
from bayes_sparse.inference.mcmc.scales.envelope import Envelope, crossed_blocks, meeting
from bayes_sparse.inference.mcmc.scales.kernel import joint, piecewise, records
from bayes_sparse.inference.mcmc.scales.kernel.records import CLIMB, EVALUATE, SAMPLE
from bayes_sparse.inference.mcmc.scales.layout import FIRST_STEP, StateLayout, direct_first
from bayes_sparse.inference.mcmc.scales.rows import Quadratic, absorb_squares, merge_equal_rows
from bayes_sparse.structure.formulas import NO_WEIGHT
from bayes_sparse.structure.hierarchy import Hierarchy
from bayes_sparse.symbolic.expression import variables

INSTRUCTION = 2 * DENSE_PRODUCT  # Of the interpreter, in one lane: it reads and writes a register.
ENTRY = 1.5 * SPARSE_PRODUCT  # An entry that is looked up, and written.
_MOST_PRODUCTS = 3e7  # Of one factorisation. At a few milliseconds, a run takes a minute.
_BLOCKS_PENALTY = 4  # Blocks mix about half as fast as one whole, and each is factored once more.
_WARMUP = 400  # Enough to tune a step for each kind of move, in each of the windows.
_FITTED_DRAWS = 24  # Averages over so many guide the moves as well as those over all.
_STAGE = 40  # Iterations of the pilot chain, between two fits of the approximation.
_MOST_ROUNDS = 50  # Of Newton's method, which needs about five, and of those stages.
_FEW = 8  # A proposal that ignores the gradient is seldom accepted in more dimensions.
# The autocorrelation time that the slowest of many entries shows by chance, when all mix well.
_USUAL_TIME = 2.0
_MOST_STRETCH = 2.0  # Of a path. In longer ones, the directions that mix well only circle.
_NO_DRAWS = np.zeros((0, 0))

Chain = Any  # The record that a scheme's kernel takes, with its `ScalesState` as `state`.


class Scheme(ABC):
    kernel: Callable[[int, int, Array, int], None]
    layout: StateLayout
    warmup = _WARMUP  # Iterations of each chain.
    # Predicted seconds: of an iteration beside its likelihoods, and of each of those.
    fixed_cost: float
    likelihood_cost: float

    def run(self, chain: Chain, task: int, draws: Array = _NO_DRAWS, thin: int = 0) -> None:
        type(self).kernel(chain.address, task, draws, thin)

    def sample(self, chain: Chain, count: int, thin: int = 1) -> tuple[Array, float]:
        """Draws, each followed by the log density of its position and rows, and their cost."""
        stop_if_cancelled()
        chain.state.evaluations = 0
        self.run(chain, SAMPLE, draws := np.empty((count, self.layout.size + 1)), thin)
        return (
            draws,
            count * thin * self.fixed_cost + chain.state.evaluations * self.likelihood_cost,
        )

    def pilot(self, rng: np.random.Generator) -> Chain:
        """At zero or, if the density there is not finite, at a random point where it is."""
        chain = self.chain(rng)
        state, size = chain.state, self.layout.size
        for attempt in range(100):
            self.run(chain, EVALUATE)
            if np.isfinite(state.result) and np.isfinite(state.columns.gradient).all():
                return chain
            state.point.v[:size] = rng.normal(size=size) * 10.0 ** (-(attempt % 4))
        raise UnsupportedModel(
            "The sampler candidates no starting point with a finite log density."
        )

    @abstractmethod
    def chain(self, rng: np.random.Generator, like: Chain = None) -> Chain:
        """A new chain: at zero, or a copy of another."""

    @abstractmethod
    def start(self, chains: int, rng: np.random.Generator) -> list[Chain]: ...

    @abstractmethod
    def adapt(self, chains: list[Chain], draws: Array) -> None:
        """Learn from draws of the warm-up."""

    def lengthen(self, chains: list[Chain], draws: Array) -> float:
        """Suit the paths to each chain's last draws. Returns how many times as long they are."""
        return 1.0


def rough_cost(hierarchy: Hierarchy) -> float:
    """The seconds that a usual run takes, to within a few times, if its moves can be joint."""
    design = hierarchy.design
    entries = design.nnz if sparse.issparse(design) else np.count_nonzero(design)
    width = entries / max(1, design.shape[0])
    if width**3 / 6 > _MOST_PRODUCTS:
        return np.inf
    scores = sum(x.size * len(x.predictors) for x in hierarchy.rows if x.noise is None)
    factoring = DENSE_PRODUCT * width**3 / 6 + 4 * ENTRY * width * hierarchy.n_weights
    rows = 3 * scores * (2 * DENSE_PRODUCT * width + 20 * INSTRUCTION)
    iteration = factoring * (min(len(hierarchy.position), 4 * _FEW) + 1) + rows
    return 5000 * iteration * (4 if hierarchy.locals else 1)


def choose(hierarchy: Hierarchy) -> Scheme:
    if rough_cost(hierarchy) == np.inf or hierarchy.has_switches:
        return PiecewiseScheme(hierarchy)
    summed, exact = absorb_squares(hierarchy)
    summed = merge_equal_rows(summed)
    pairs, n_direct = meeting_columns(summed, exact), direct_first(summed)[1]
    one, other = (summed.weight_of[each] for each in pairs)
    kept = np.minimum(one, other) > NO_WEIGHT
    meets = meeting(one[kept], other[kept], hierarchy.n_weights)
    envelopes = [Envelope.of(meets, np.arange(hierarchy.n_weights), n_direct)]
    if len(blocks := crossed_blocks(meets)) > 1:
        split = [Envelope.of(meets, weights, n_direct) for weights in blocks]
        cost = sum(x.products for x in split) + len(blocks) * len(one) * ENTRY / DENSE_PRODUCT
        envelopes = split if _BLOCKS_PENALTY * cost < envelopes[0].products else envelopes
    if sum(x.products for x in envelopes) > _MOST_PRODUCTS:
        return PiecewiseScheme(hierarchy)
    return JointScheme(summed, exact, pairs, envelopes)


def _some(draws: Array) -> Array:
    return draws[:: -(-len(draws) // _FITTED_DRAWS)]


class JointScheme(Scheme):
    kernel = joint.advance

    def __init__(
        self,
        summed: Hierarchy,
        exact: Quadratic,
        pairs: tuple[Array, Array],
        envelopes: Sequence[Envelope],
    ) -> None:
        d = len(summed.position) - direct_first(summed)[1]
        # The gradient is the approximation's, so it repays its cost later where that is not exact.
        self.by_gradient = d > _FEW * (4 if summed.design.shape[0] else 1) and not summed.locals
        self.layout = layout = StateLayout(summed, exact, self.by_gradient)
        self.approximation = Approximation(layout, exact, pairs)
        self.envelopes, self.moved = envelopes, self._hyperparameters(envelopes)
        self.curvatures = [self.approximation.of_block(each) for each in envelopes]
        self.scales = slice(summed.n_weights + layout.n_direct, layout.size - summed.n_locals)
        if not summed.locals:  # One step and one proposal are all that is tuned.
            self.warmup = min(_WARMUP // 4 + 15 * d, _WARMUP)
        stored = np.mean([x.lengths.sum() for x in envelopes])
        self.factoring_cost = DENSE_PRODUCT * np.mean([x.products for x in envelopes])
        self.factoring_cost += ENTRY * (stored + len(pairs[0]))
        self.factoring_cost += INSTRUCTION * layout.prior_instructions
        self.fixed_cost = ENTRY * (20 * layout.size + 40 * summed.n_locals)
        self.likelihood_cost = INSTRUCTION * layout.row_instructions + 2 * _product_cost(layout)
        self.likelihood_cost += (
            ENTRY * (10 * layout.size + len(exact.row) / 2) + 2 * DENSE_PRODUCT * stored
        )

    def _hyperparameters(self, envelopes: Sequence[Envelope]) -> list[Array]:
        """For each block, the places of those of which no other block holds more weights."""
        hierarchy, first = self.layout.hierarchy, self.layout.n_direct
        position = hierarchy.position[first:]
        counts = np.zeros((len(envelopes), len(position)))
        parts = [
            (x, hierarchy.weight_of[hierarchy.factor_of == k])
            for k, x in enumerate(hierarchy.factors)
        ]
        parts += [(x.scale, x.weights) for x in hierarchy.scales]
        for formula, weights in parts if len(envelopes) > 1 else ():
            used = set(variables([formula]))
            held = [np.isin(weights, each.order).sum() for each in envelopes]
            counts += np.outer(held, [x in used for x in position])
        return [
            hierarchy.n_weights + first + np.flatnonzero(x) for x in counts == counts.max(axis=0)
        ]

    def sample(self, chain: Chain, count: int, thin: int = 1) -> tuple[Array, float]:
        chain.factorings = 0
        draws, work = super().sample(chain, count, thin)
        return draws, work + chain.factorings * self.factoring_cost

    def chain(self, rng: np.random.Generator, like: Chain = None) -> Chain:
        blocks = list(map(self._block, self.envelopes, self.curvatures, self.moved))
        chain = records.JointChain(
            state=self.layout.state(rng, like and like.state),
            n_blocks=len(blocks),
            blocks=[block.address for block in blocks],
            kept_gradient=np.zeros(len(self.approximation.gradient)),
        )
        vars(chain)["held"] = blocks  # The record has only their addresses.
        for block, other in zip(blocks, like.held if like else (), strict=False):
            block.step_size, block.proposal.step_size = other.step_size, other.proposal.step_size
            block.proposal.steps[:] = other.proposal.steps
        return chain

    def _block(
        self, envelope: Envelope, curvature: records.Curvature, moved: Array
    ) -> records.WeightBlock:
        n, d, stored = len(envelope.first), len(moved), int(envelope.lengths.sum())
        direct = self.layout.hierarchy.n_weights + np.arange(self.layout.n_direct)
        root, old_root = (
            EnvelopeRoot(lower=np.zeros(stored), inverse_diagonal=np.zeros(n), centre=np.zeros(n))
            for _ in range(2)
        )
        proposal = records.ScaleProposal(
            d=d,
            places=moved,
            steps=np.full(d, FIRST_STEP),
            step_size=FIRST_STEP / (d or 1) * self.by_gradient,
            root=np.eye(d),
            inverse_root=np.eye(d),
            path=new_trajectory(d),
            **{name: np.zeros(d) for name in ("mean", "standard", "offset")},
        )
        return records.WeightBlock(
            places=np.append(envelope.order, direct),
            envelope=EnvelopeRows(
                n=n,
                n_head=envelope.n_head,
                n_stored=stored,
                first=envelope.first,
                base=envelope.base,
                head_end=envelope.head_end,
            ),
            curvature=curvature,
            root=root,
            old_root=old_root,
            covariance=np.zeros(stored * self.by_gradient),
            proposal=proposal,
            longest=1.0,
            step_size=0.0 if self.approximation.is_exact else FIRST_STEP / 2,
            inversion_work=np.zeros(2 * n),
            u=np.zeros(n),
            path=new_trajectory(n),
            weights=np.zeros(n),
        )

    def start(self, chains: int, rng: np.random.Generator) -> list[Chain]:
        """One chain finds the posterior. The others start from its draws, spread more widely."""
        pilot, before, size = self.pilot(rng), np.inf, self.layout.size
        self._climb(pilot)
        for _ in range(_MOST_ROUNDS):
            pilot.state.adapting = 1
            draws = self.sample(pilot, _STAGE)[0][_STAGE // 2 :, :size]
            self.approximation.fit(pilot, self.run, draws)
            self.run(pilot, EVALUATE)
            # At equilibrium the log density varies by about the root of the dimension.
            if abs(pilot.state.result - before) < 3 * np.sqrt(size) or is_out_of_time():
                break
            before = pilot.state.result
        started = [self.chain(rng, pilot) for _ in range(chains)]
        curvature, spread = self.approximation.rows, draws[:, self.scales].std(axis=0)
        for chain in started[1:]:
            v = chain.state.point.v
            if not curvature.is_concave and curvature.index.shape[1] > 1:
                # Such a likelihood may have several modes, and R-hat must have a chance to tell.
                v[: self.scales.start] *= rng.normal(size=self.scales.start)
                self._climb(chain)
            else:
                v[:size] = draws[rng.integers(len(draws))]
                v[self.scales] += spread * rng.normal(size=len(spread))
            self.run(chain, EVALUATE)
            if not np.isfinite(chain.state.result):
                v[:] = pilot.state.point.v
        if not curvature.is_concave:
            self.approximation.fit(pilot, self.run, draws)
        return started

    def _climb(self, chain: Chain) -> None:
        """Newton's method in the weights, while the scales find their way."""
        for _ in range(_MOST_ROUNDS):
            stop_if_cancelled()
            self.approximation.fit(chain, self.run, chain.state.point.v[None, :-1].copy())
            chain.state.adapting = 1
            self.run(chain, CLIMB, thin=4)
            if chain.state.result < 1 or is_out_of_time():
                break

    def adapt(self, chains: list[Chain], draws: Array) -> None:
        self.approximation.fit(chains[0], self.run, _some(draws))
        for blocks in zip(*(chain.held for chain in chains), strict=True):
            step_size, scales = (
                np.mean([x.step_size for x in blocks]),
                draws[:, blocks[0].proposal.places],
            )
            is_known = scales.size and not self.layout.hierarchy.locals and scales.std(axis=0).all()
            root = _covariance_root(scales) if is_known else None
            for block in blocks:
                block.step_size, proposal = step_size, block.proposal
                if root is not None:
                    proposal.is_fitted, proposal.mean = 1, scales.mean(axis=0)
                    proposal.root, proposal.inverse_root = root, np.linalg.inv(root)

    def lengthen(self, chains: list[Chain], draws: Array) -> float:
        """Where the posterior is wider than the approximation, a path is one step of a random walk.

        The time to cross it then falls with the square of the path, unless a scale is slower still.
        """
        times, stretches = _autocorrelation_times(draws), [1.0]
        usual = times[self.scales.start :].max(initial=_USUAL_TIME)
        for blocks in zip(*(chain.held for chain in chains), strict=True):
            if blocks[0].step_size:
                slowest = times[blocks[0].places].max(initial=usual)
                stretches.append(min(np.sqrt(slowest / usual), _MOST_STRETCH))
                for block in blocks:
                    block.longest = 2 * stretches[-1] - 1
        return max(stretches)


def _autocorrelation_times(draws: Array) -> Array:
    """Of each entry, from its mean squared jump, as if it were a first-order autoregression."""
    jumps = np.mean(np.diff(draws, axis=1) ** 2, axis=(0, 1))
    return 4 * draws.var(axis=(0, 1)) / np.where(jumps > 0, jumps, np.inf) - 1


def _covariance_root(draws: Array) -> Array:
    """With the correlations shrunk by their noise, as the chains' halves show it."""
    standard = (draws - draws.mean(axis=0)) / draws.std(axis=0)
    one, other = (half.T @ half / len(half) for half in np.array_split(standard, 2))
    correlation, identity = standard.T @ standard / len(draws), np.eye(draws.shape[1])
    noise, signal = (np.sum((x * (1 - identity)) ** 2) for x in ((one - other) / 2, correlation))
    share = np.clip(noise / max(signal, 1e-300), len(identity) / (len(draws) + len(identity)), 1)
    return draws.std(axis=0)[:, None] * np.linalg.cholesky(
        correlation + share * (identity - correlation)
    )


def _product_cost(layout: StateLayout) -> float:
    """Of multiplying by the design."""
    design = layout.design
    return DENSE_PRODUCT * design["run_values"].size + ENTRY / 2 * design["entries"].values.size


class PiecewiseScheme(Scheme):
    kernel = piecewise.advance

    def __init__(self, original: Hierarchy) -> None:
        self.layout = layout = StateLayout(merge_equal_rows(original), Quadratic.empty(), False)
        hierarchy, n = layout.hierarchy, original.n_weights
        self.curvature, self.swappable = RowCurvature(hierarchy), self._exchangeable()
        self.activity = np.zeros(len(self.swappable))
        self.information = np.zeros(len(hierarchy.weight_of))
        self.hyper_share = np.ones(2 * len(hierarchy.position))
        self.cumulative, self.share_of = np.zeros(len(self.swappable)), np.zeros(n)
        self.move_cost = _product_cost(layout) + 2 * INSTRUCTION * layout.prior_instructions
        self.move_cost += 4 * ENTRY * layout.size
        self._count_moves()
        self.likelihood_cost = INSTRUCTION * layout.row_instructions + 4 * _product_cost(layout) / n

    def _count_moves(self) -> None:
        # Refreshing the weights and moving the locals each cost about as much as a hyperparameter.
        moves = self.hyper_share.sum() + 2
        self.fixed_cost = moves * self.move_cost + 20 * ENTRY * self.layout.size

    def _exchangeable(self) -> Array:
        """The most weights that have one prior, with at most a local of their own, and a column."""
        hierarchy, candidates = self.layout.hierarchy, [np.zeros(0, dtype=int)]
        columns = np.bincount(hierarchy.weight_of + 1)[1:]
        cell_weights = np.diff(self.layout.cells["cell_ends"])
        for block in hierarchy.scales:
            if len(block.locals) == 1 and not block.data:
                (entries,) = block.locals.values()
                is_own = (cell_weights[entries] == 1) & (columns[block.weights] == 1)
                is_own &= ~np.isin(block.weights, hierarchy.flat)
                priors = (prior for prior in hierarchy.locals if not prior.data)
                candidates += [block.weights[is_own & np.isin(entries, x.entries)] for x in priors]
        return max(candidates, key=len)

    def chain(self, rng: np.random.Generator, like: Chain = None) -> Chain:
        hierarchy = self.layout.hierarchy
        n, cells = hierarchy.n_weights, hierarchy.n_weights + hierarchy.n_locals
        swaps = records.Swaps(
            count=len(self.swappable),
            weights=self.swappable,
            cumulative=self.cumulative,
            share_of=self.share_of,
            column=np.zeros(hierarchy.design.shape[0]),
            overlap=np.zeros(1),
        )
        return records.PiecewiseChain(
            state=self.layout.state(rng, like and like.state),
            column_ends=np.searchsorted(hierarchy.weight_of % (n + 1), np.arange(n + 1)),
            information=self.information,
            weight_step=2 * FIRST_STEP,
            hyper_share=self.hyper_share,
            swaps=swaps,
            beta_change=np.zeros(len(hierarchy.weight_of)),
            z_saved=np.zeros(hierarchy.design.shape[0]),
            **{name: np.zeros(n) for name in ("active", "active_steps", "fresh")},
            **{name: np.zeros(cells) for name in ("loads", "new_loads")},
        )

    def start(self, chains: int, rng: np.random.Generator) -> list[Chain]:
        pilot = self.pilot(rng)
        self._fit(pilot, pilot.state.point.v[None, :-1].copy())
        # Until the chains know better, swaps favour the columns that would explain most alone.
        lead = pilot.state.columns.lead[self.swappable]
        self.run(pilot, EVALUATE)
        strength = pilot.state.columns.gradient[lead] ** 2 / np.maximum(
            self.information[lead], 1e-300
        )
        self.promise = 1 / (10 + np.argsort(np.argsort(-strength)))
        self._share_swaps()
        return [self.chain(rng, pilot) for _ in range(chains)]

    def adapt(self, chains: list[Chain], draws: Array) -> None:
        hierarchy, lead = self.layout.hierarchy, chains[0].state.columns.lead[self.swappable]
        self._fit(chains[0], _some(draws))
        n, d = hierarchy.n_weights, len(hierarchy.position)
        weights = hierarchy.scale(draws[:, n : n + d], draws[:, n + d :]) * draws[:, :n]
        self.activity += np.mean(
            weights[:, self.swappable] ** 2 * self.information[lead] > 1, axis=0
        )
        self._share_swaps()
        if d and n > _WARMUP:  # Only then do these moves cost much of an iteration.
            # The slowest hyperparameter's best move gets most of the work, and no move gets none.
            steps = np.mean([each.state.shifts.step for each in chains], axis=0).reshape(2, d)
            steps[1, : self.layout.n_direct] = 0
            # A random walk's pace goes with the square of its step.
            pace = (steps / np.maximum(draws[:, n : n + d].std(axis=0), 1e-12)) ** 2
            best = pace.max(axis=0)
            self.hyper_share[:] = (
                np.maximum(best.min() * pace / best**2, 0.15) * (steps > 0)
            ).ravel()
            self._count_moves()

    def _fit(self, chain: Chain, draws: Array) -> None:
        v, scores = chain.state.point.v, []
        before = v.copy()
        for draw in draws:
            v[:-1] = draw
            self.run(chain, EVALUATE)
            scores.append(chain.state.design.z.copy())
        self.curvature.fit(chain, self.run, np.array(scores))
        design = self.layout.hierarchy.design
        self.information[:] = (design * (self.curvature.matrix @ design)).sum(axis=0)
        v[:] = before

    def _share_swaps(self) -> None:
        if len(self.swappable):
            shares = self.promise / self.promise.sum() + self.activity / max(
                self.activity.sum(), 1e-9
            )
            self.share_of[self.swappable] = shares / shares.sum()
            self.cumulative[:] = np.cumsum(shares / shares.sum())
