"""What the GLM engines have in common, and how one is run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import kernel
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.inference.driver import History, Info, iterate
from bayes_sparse.models.special import softened
from bayes_sparse.posterior.convergence import Convergence
from bayes_sparse.posterior.posterior import Covariance, Posterior, Rows
from bayes_sparse.structure.model import Model

# Hyperparameters that chase an unsettled state overshoot, and then cycle.
SETTLED_ENOUGH_TO_LEARN = 0.3


@dataclass(frozen=True)
class State:
    """What every engine's state holds. Each engine adds what its next step needs."""

    mean: Array
    variance: Array
    inclusion: Array
    h: Array
    A: Array
    rows: Rows

    def covariance(self) -> Covariance | None:
        return None

    def scale_score(self, model: Model, offset: Array) -> tuple[float, float]:
        """See `scale_sums`."""
        y, weight, p, tau_p = self.rows
        return scale_sums(weight, p - offset, tau_p, *model.observe(y, p, tau_p)[1:])


def scale_sums(
    weight: Array, p: Array, tau_p: Array, s: Array, tau_s: Array
) -> tuple[float, float]:
    """The slope of the rows' log evidence in the log scale of all weights, and its information.

    `p` has no offset in it.
    """
    if p.ndim == 2:  # Several scores count only through p, softened by τp.
        scores = (s * p).sum(axis=0) * softened(1.0, tau_p) ** 2
    else:
        scores = s * p + tau_p * (s * s - tau_s)
    return weight @ scores, weight @ scores**2


class Engine(Protocol):
    name: str

    def init(self, model: Model) -> Any: ...

    def step(self, state: Any, model: Model) -> tuple[Any, Info]: ...

    def resume(self, state: Any, model: Model) -> Any:
        """A start from the end of another run, whose model or row weights may have differed."""

    def stretch(self, state: Any, factor: float) -> Any:
        """The state with every weight multiplied by `factor`. Only a learner asks for it."""

    def held_out(self, state: Any, model: Model) -> Rows:
        """Each row's score as predicted without that row."""

    def curvature_along_mean(self, state: Any, model: Model) -> float:
        """Σ c (xᵀŵ)² over the rows."""

    def log_evidence(self, state: Any, model: Model) -> float: ...


class Update(NamedTuple):
    """What a learner makes of the hyperparameters."""

    model: Model
    moved: float  # How far the hyperparameters moved, on the scale of a step's change.
    stretch: float = 1.0  # What the weights are to be multiplied by, along with their prior.


Learner = Callable[[State, Model], Update]


@dataclass(frozen=True)
class Fit:
    """A finished run. Its state can start another run of the same engine."""

    engine: Engine
    model: Model
    state: State
    converged: bool
    n_iter: int
    history: History
    tuned: bool = True  # False if learning the hyperparameters stopped before they had settled.

    def log_evidence(self) -> float:
        with np.errstate(all="ignore"):
            return self.engine.log_evidence(self.state, self.model)

    def posterior(self, doubts: tuple[Doubt, ...] = (), scale_spread: float = 0.0) -> Posterior:
        """`scale_spread` is the hyperprior's deviation of the log prior scale, if learned."""
        state = self.state
        with np.errstate(all="ignore"):
            shared = 0.0 if self.model.max_sum else self._scale_variance(scale_spread)
        is_settled = self.converged and self.tuned
        return Posterior(
            mean=state.mean,
            variance=state.variance,
            inclusion=state.inclusion,
            h=state.h,
            A=state.A,
            covariance=state.covariance(),
            log_evidence=self.log_evidence(),
            convergence=Convergence(self.engine.name, is_settled, self.n_iter, self.history),
            doubts=doubts,
            scale_variance=shared,
            model=self.model,
        )

    def _scale_variance(self, scale_spread: float) -> float:
        """The variance of t in w = ŵ (1 + t), beyond what the engine's own answer holds."""
        state, prior = self.state, self.model.prior
        independent = state.covariance() is None
        if not (independent or scale_spread):
            return 0.0
        of_rows = max(self.engine.curvature_along_mean(state, self.model), 0.0)
        extra = 0.0
        if independent:
            assumed = np.sum(state.mean**2 / (state.variance + 1e-300))
            actual = of_rows + max(assumed - state.A @ state.mean**2, 0)
            extra += 1 / actual - 1 / assumed if 0 < actual < assumed else 0
        if scale_spread:
            # Linear response: dt / d log scale, squared, over the evidence's curvature there.
            slab = np.mean(prior.second_moment() / prior.inclusion)
            of_prior = np.sum(state.mean[self.model.selected] ** 2) / slab
            share = of_prior / (of_prior + of_rows + 1e-300)
            extra += 4 * share**2 / (of_prior * max(2 - 4 * share, 0.5) + scale_spread**-2)
        return float(extra) if np.isfinite(extra) else 0.0


def run(
    engine: Engine,
    model: Model,
    *,
    tol: float,
    max_iter: int,
    start: State | None = None,
    learn: Learner | None = None,
    progress: Callable[[str], None] | None = None,
) -> Fit:
    """Iterate an engine, letting `learn` move the hyperparameters between steps."""

    def step(carried: tuple[State, Model, Model]) -> tuple[tuple[State, Model, Model], Info]:
        state, _, model = carried
        with np.errstate(all="ignore"):  # An engine checks its own numbers, and stops in words.
            state, info = engine.step(state, model)
            following = model
            if learn and info["change"] < SETTLED_ENOUGH_TO_LEARN:
                following, moved, factor = learn(state, model)
                state = state if factor == 1 else engine.stretch(state, factor)
                info["change"] = max(info["change"], moved)
        return (state, model, following), info

    state = engine.init(model) if start is None else engine.resume(start, model)

    def tell(count: int, info: Info) -> None:
        if progress:
            task = "Tuning by" if learn else "Running"
            progress(
                f"{task} {engine.name.upper()}: iteration {count}, change {info['change']:.2g}"
            )

    ended = iterate(step, (state, model, model), tol=tol, max_iter=max_iter, progress=tell)
    state, model, _ = ended.state
    return Fit(engine, model, state, ended.converged, ended.n_iter, ended.history)


def turn(energy: Array, step: Array, last_step: Array) -> float:
    """The cosine between two steps: negative when the iteration is swinging back."""
    sizes = (energy @ step**2) * (energy @ last_step**2)
    return float(energy @ (step * last_step) / np.sqrt(sizes + 1e-300))


@kernel
def relative_change(
    energy: Array, mean: Array, variance: Array, mean_step: Array, variance_step: Array
) -> float:
    """The size of a step against the posterior, each weight counted by its column's energy."""
    spread, size, of_means, of_variances = 1e-300, 0.0, 0.0, 0.0
    for j in range(len(energy)):
        spread += energy[j] * variance[j]
        size += energy[j] * mean[j] ** 2
        of_means += energy[j] * mean_step[j] ** 2
        of_variances += energy[j] * abs(variance_step[j])
    changes = np.sqrt(of_means / (size + 1e-2 * spread)), 0.5 * of_variances / spread
    return np.nan if np.isnan(changes[0] + changes[1]) else max(changes)
