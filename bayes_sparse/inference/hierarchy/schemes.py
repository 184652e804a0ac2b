"""The two ways to sample a hierarchy: what each needs, what it costs, and how it warms up."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.threads import stop_if_cancelled
from bayes_sparse.inference.hierarchy.envelope import Envelope
from bayes_sparse.inference.hierarchy.kernel import joint, piecewise
from bayes_sparse.inference.hierarchy.kernel.state import LOG_TARGET, State
from bayes_sparse.inference.hierarchy.layout import Layout, direct_first, renumbered
from bayes_sparse.inference.hierarchy.rows import absorb_noise, merge_equal_rows
from bayes_sparse.inference.hierarchy.stand_in import Curvature, StandIn, meeting_columns
from bayes_sparse.structure.hierarchy import NO_WEIGHT, Hierarchy

# Predicted seconds for a product in a matrix, an instruction in a lane, and a looked-up entry.
PRODUCT, INSTRUCTION, ENTRY = 1.5e-10, 3e-10, 1.5e-9
_MOST_JOINT_PRODUCTS = 3e7  # Of one factorisation: a few milliseconds.
_FITTED_DRAWS = 24
_MOST_CLIMBS, _MOST_STAGES, _STAGE = 50, 12, 40
# Where a hyperparameter's move costs this much, the slowest one's best move gets most of the work.
_COSTLY_MOVE, _LEAST_SHARE = 5e-5, 0.15
_NO_DRAWS = np.zeros((0, 0))


class Scheme(ABC):
    """`columns` says where each number of the hierarchy's own draw is in the kernel's."""

    kernel: Callable[[int, int, Array, int], None]
    layout: Layout
    columns: Array
    warmup: int  # Iterations of each chain.
    fixed_cost: float  # Of an iteration, in predicted seconds, beside its likelihoods.
    likelihood_cost: float

    def _lay_out(self, original: Hierarchy, hierarchy: Hierarchy, weights: Array) -> None:
        hierarchy, n_direct = direct_first(hierarchy)
        local = np.argsort(
            np.concatenate([np.zeros(0, int), *(x.entries for x in hierarchy.locals)])
        )
        self.layout = Layout(renumbered(hierarchy, weights, local), n_direct)
        position = np.array([hierarchy.position.index(x) for x in original.position], dtype=int)
        first = hierarchy.n_weights
        self.columns = np.concatenate([weights, first + position, first + len(position) + local])

    def run(self, state: State, task: int, draws: Array = _NO_DRAWS, thin: int = 0) -> None:
        type(self).kernel(state.address, task, draws, thin)

    def sample(self, state: State, count: int, thin: int = 1) -> Array:
        stop_if_cancelled()
        self.run(state, joint.SAMPLE, draws := np.empty((count, self.layout.size)), thin)
        return draws

    def first_state(self, rng: np.random.Generator) -> State:
        """At zero or, if the density there is not finite, at a random point where it is."""
        state = self.layout.state(int(rng.integers(2**63)))
        for attempt in range(100):
            self.run(state, joint.EVALUATE)
            if np.isfinite(state.totals[LOG_TARGET]) and np.isfinite(state.slope).all():
                return state
            state.v[:] = rng.normal(size=len(state.v)) * 10.0 ** (-(attempt % 4))
        raise UnsupportedModel("The sampler found no starting point with a finite log density.")

    @abstractmethod
    def start(self, chains: int, rng: np.random.Generator) -> list[State]: ...

    @abstractmethod
    def adapt(self, states: list[State], draws: Array) -> None:
        """Learn from draws of the warm-up."""


def _row_width(hierarchy: Hierarchy) -> float:
    design = hierarchy.design
    entries = design.nnz if sparse.issparse(design) else np.count_nonzero(design)
    return entries / max(1, design.shape[0])


def rough_cost(hierarchy: Hierarchy) -> float:
    """The seconds that a usual run takes, to within a few times, if its moves can be joint."""
    width = _row_width(hierarchy)
    if width**3 / 6 > _MOST_JOINT_PRODUCTS:
        return np.inf
    scores = sum(x.size * len(x.predictors) for x in hierarchy.rows if x.noise is None)
    factoring = PRODUCT * width**3 / 6 + 4 * ENTRY * width * hierarchy.n_weights
    iteration = factoring * (len(hierarchy.position) + 1) + 3 * scores * (
        2 * PRODUCT * width + 20 * INSTRUCTION
    )
    return 5000 * iteration * (4 if hierarchy.locals else 1)


def choose(hierarchy: Hierarchy) -> Scheme:
    n = hierarchy.n_weights
    if rough_cost(hierarchy) < np.inf and not hierarchy.has_switches:
        summed, exact = absorb_noise(hierarchy)
        summed = merge_equal_rows(summed)
        meeting = meeting_columns(summed, exact)
        one, other = (summed.weight_of[each] for each in meeting)
        kept = np.minimum(one, other) > NO_WEIGHT
        envelope = Envelope.of(one[kept], other[kept], n, direct_first(summed)[1])
        if envelope.products <= _MOST_JOINT_PRODUCTS:
            return Joint(
                hierarchy, summed, envelope, lambda x: StandIn(x, exact, meeting, envelope)
            )
    return Piecewise(hierarchy)


def _some(draws: Array) -> Array:
    return draws[:: -(-len(draws) // _FITTED_DRAWS)]


class Joint(Scheme):
    kernel = joint.advance

    def __init__(
        self,
        original: Hierarchy,
        summed: Hierarchy,
        envelope: Envelope,
        stand_in: Callable[[Layout], StandIn],
    ) -> None:
        self._lay_out(original, summed, np.argsort(envelope.order))
        layout, fields = self.layout, self.layout.fields
        self.stand_in = stand_in(layout)
        self.scales = slice(
            summed.n_weights + layout.n_direct, summed.n_weights + len(summed.position)
        )
        d = len(summed.position) - layout.n_direct
        fields |= {
            "leap": 0.0 if self.stand_in.is_exact else 0.7,
            "persistence": 0.0,
            "has_proposal": 0,
        }
        fields |= {"hyper_mean": np.zeros(d), "hyper_root": np.eye(d), "hyper_inverse": np.eye(d)}
        self.warmup = 400 if summed.n_locals else 100 + 15 * d
        stored = envelope.lengths.sum()
        factoring = PRODUCT * envelope.products + ENTRY * (3 * stored + len(self.stand_in.one))
        moves = d + 2 * bool(summed.n_locals)
        self.fixed_cost = moves * (factoring + INSTRUCTION * layout.prior_instructions)
        self.fixed_cost += ENTRY * (20 * layout.size + 40 * summed.n_locals + stored)
        self.likelihood_cost = INSTRUCTION * layout.row_instructions + ENTRY * 10 * layout.size
        self.likelihood_cost += 2 * PRODUCT * np.size(fields["run_values"])
        self.likelihood_cost += ENTRY * np.size(fields["entry_values"])

    def start(self, chains: int, rng: np.random.Generator) -> list[State]:
        """One chain finds the posterior. The others start from its draws, spread more widely."""
        pilot = self.first_state(rng)
        self._climb(pilot)
        before = np.inf
        for _ in range(_MOST_STAGES):
            pilot.adapting = 1
            draws = self.sample(pilot, _STAGE)[_STAGE // 2 :]
            if not self.stand_in.is_exact:
                self.stand_in.fit(pilot, self.run, draws)
            self.run(pilot, joint.EVALUATE)
            has_settled = abs(pilot.totals[LOG_TARGET] - before) < 3 * np.sqrt(self.layout.size)
            before = pilot.totals[LOG_TARGET]
            if has_settled:
                break
        states = [self.layout.state(int(rng.integers(2**63)), pilot) for _ in range(chains)]
        curvature = self.stand_in.curvature
        for state in states[1:]:
            if not curvature.is_concave and curvature.index.shape[1] > 1:
                # Such a likelihood may have several modes, and R-hat must have a chance to tell.
                state.v[: self.scales.start] *= rng.normal(size=self.scales.start)
                self._climb(state)
            else:
                state.v[:] = draws[rng.integers(len(draws))]
                state.v[self.scales] += draws[:, self.scales].std(axis=0) * rng.normal(
                    size=len(state.hyper_mean)
                )
            self.run(state, joint.EVALUATE)
            if not np.isfinite(state.totals[LOG_TARGET]):
                state.v[:] = pilot.v
        if not self.stand_in.is_exact and not curvature.is_concave:
            self.stand_in.fit(pilot, self.run, draws)
        return states

    def _climb(self, state: State) -> None:
        """Newton's method in v, while the scales find their way."""
        for _ in range(_MOST_CLIMBS):
            stop_if_cancelled()
            if not self.stand_in.is_exact:
                self.stand_in.fit(state, self.run, state.v[None].copy())
            state.adapting = 1
            self.run(state, joint.CLIMB, thin=4)
            if state.totals[LOG_TARGET] < 1:
                break

    def adapt(self, states: list[State], draws: Array) -> None:
        if not self.stand_in.is_exact:
            self.stand_in.fit(states[0], self.run, _some(draws))
        scales, state = draws[:, self.scales], states[0]
        if scales.size and not state.n_locals:
            covariance = np.atleast_2d(np.cov(scales.T))
            variances = np.diag(covariance)
            if is_known := bool(np.all(variances > 0)):
                shrunk = covariance + np.diag(variances) * len(variances) / len(scales)
                state.hyper_mean[:] = scales.mean(axis=0)
                state.hyper_root[:] = np.linalg.cholesky(shrunk)
                state.hyper_inverse[:] = np.linalg.inv(state.hyper_root)
            for each in states:
                each.has_proposal = is_known
        leap = float(np.mean([each.leap for each in states]))
        for each in states:
            each.leap = leap


class Piecewise(Scheme):
    kernel = piecewise.advance
    warmup = 400

    def __init__(self, original: Hierarchy) -> None:
        self._lay_out(original, merge_equal_rows(original), np.arange(original.n_weights))
        layout, hierarchy = self.layout, self.layout.hierarchy
        self.curvature, n = Curvature(hierarchy), hierarchy.n_weights
        self.swappable = self._exchangeable()
        self.activity = np.zeros(len(self.swappable))
        layout.fields |= {
            "column_ends": np.searchsorted(hierarchy.weight_of % (n + 1), np.arange(n + 1)),
            "information": np.zeros(len(hierarchy.weight_of)),
            **{"weight_step": 4.0, "n_swappable": len(self.swappable), "swappable": self.swappable},
            **{"swap_shares": np.zeros(len(self.swappable)), "swap_share_of": np.zeros(n)},
        }
        product = PRODUCT * np.size(layout.fields["run_values"])
        product += ENTRY * np.size(layout.fields["entry_values"])
        self.move_cost = product + 2 * INSTRUCTION * layout.prior_instructions
        self.move_cost += 4 * ENTRY * layout.size
        layout.fields["hyper_share"] = np.ones(2 * len(hierarchy.position))
        self._count_moves(2 * len(hierarchy.position))
        self.likelihood_cost = INSTRUCTION * layout.row_instructions + 4 * product / n

    def _count_moves(self, of_hyperparameters: float) -> None:
        # Refreshing the weights and moving the locals each cost about as much as one of those.
        self.fixed_cost = (of_hyperparameters + 2) * self.move_cost + 20 * ENTRY * self.layout.size

    def _exchangeable(self) -> Array:
        """The most weights that have one prior, with at most a local of their own, and a column."""
        hierarchy, found = self.layout.hierarchy, [np.zeros(0, dtype=int)]
        columns = np.bincount(hierarchy.weight_of + 1)[1:]
        members = np.diff(self.layout.fields["member_ends"])
        for block in hierarchy.scales:
            if len(block.locals) == 1 and not block.data:
                (entries,) = block.locals.values()
                is_own = (members[entries] == 1) & (columns[block.weights] == 1)
                priors = (prior for prior in hierarchy.locals if not prior.data)
                found += [block.weights[is_own & np.isin(entries, x.entries)] for x in priors]
        return max(found, key=len)

    def start(self, chains: int, rng: np.random.Generator) -> list[State]:
        pilot = self.first_state(rng)
        self._fit(pilot, pilot.v[None].copy())
        # Until the chains know better, swaps favour the columns that would explain most alone.
        lead = pilot.lead_column[self.swappable]
        self.run(pilot, joint.EVALUATE)
        strength = pilot.slope[lead] ** 2 / np.maximum(pilot.information[lead], 1e-300)
        self.promise = 1 / (10 + np.argsort(np.argsort(-strength)))
        self._share_swaps(pilot)
        states = [self.layout.state(int(rng.integers(2**63)), pilot) for _ in range(chains)]
        for state in states:
            state.active = np.zeros(state.n_weights)
        return states

    def adapt(self, states: list[State], draws: Array) -> None:
        state, hierarchy = states[0], self.layout.hierarchy
        self._fit(state, _some(draws))
        n, d = hierarchy.n_weights, len(hierarchy.position)
        weights = (hierarchy.scale(draws[:, n : n + d], draws[:, n + d :]) * draws[:, :n])[
            :, self.swappable
        ]
        self.activity += np.mean(
            weights**2 * state.information[state.lead_column[self.swappable]] > 1, axis=0
        )
        self._share_swaps(state)
        if d and self.move_cost > _COSTLY_MOVE:
            steps = np.mean([each.hyper_step for each in states], axis=0).reshape(2, d)
            steps[1, : self.layout.n_direct] = 0
            # A random walk's pace goes with the square of its step.
            pace = (steps / np.maximum(draws[:, n : n + d].std(axis=0), 1e-12)) ** 2
            best = pace.max(axis=0)
            share = np.maximum(best.min() / best * pace / best, _LEAST_SHARE) * (steps > 0)
            state.hyper_share[:] = share.ravel()
            self._count_moves(share.sum())

    def _fit(self, state: State, draws: Array) -> None:
        before, scores = state.v.copy(), []
        for draw in draws:
            state.v[:] = draw
            self.run(state, joint.EVALUATE)
            scores.append(state.z.copy())
        self.curvature.fit(state, self.run, np.array(scores))
        design = self.layout.hierarchy.design
        state.information[:] = (design * (self.curvature.matrix @ design)).sum(axis=0)
        state.v[:] = before

    def _share_swaps(self, state: State) -> None:
        if len(self.swappable):
            shares = self.promise / self.promise.sum() + self.activity / max(
                self.activity.sum(), 1e-9
            )
            state.swap_share_of[self.swappable] = shares / shares.sum()
            state.swap_shares[:] = np.cumsum(shares / shares.sum())
