"""The gallery's figures, from its saved runs. A figure whose run was skipped is NaN."""

from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.posterior.convergence import r_hat_and_ess
from benchmarks.gallery.measuring import LARGE, Store
from benchmarks.gallery.models import GALLERY
from benchmarks.gallery.nuts import Run
from benchmarks.gallery.refused import REFUSED
from benchmarks.harness import table


class Measured(NamedTuple):
    name: str
    seconds: float
    ess: float
    gain: float  # In the least ESS a second, over NumPyro.
    over_nutpie: float
    share: float  # A first call's time, as a share of plain NUTS's to the same ESS.
    errors: Array

    def cells(self) -> list[str]:
        gains = [f"{x:.1f}×" if x < 10 else f"{x:.0f}×" for x in (self.gain, self.over_nutpie)]
        cells = [f"{self.seconds:.2f}", f"{self.ess:.0f}", *gains, f"{self.share:.2f}"]
        return [self.name.replace("_", " "), *("–" if "nan" in x else x for x in cells)]

    def __str__(self) -> str:
        return "\t".join([*self.cells(), f"errors {self.errors.round(2)}"])


def least_ess(draws: dict[str, Array]) -> float:
    return min(np.nanmin(r_hat_and_ess(x.astype(float))[1], initial=np.inf) for x in draws.values())


def errors(draws: dict[str, Array], exact: dict[str, Array]) -> Array:
    """The largest errors of a mean, a deviation and a 95% limit, in posterior deviations.

    Positive sites are compared by their logarithms, since a half-Cauchy has no mean.
    """
    worst = np.zeros(3)
    for name in (draws.keys() & exact.keys()) - {"included"}:
        a, b = (x[name].reshape(-1, x[name][0, 0].size) for x in (draws, exact))
        a, b = (np.log(a), np.log(b)) if min(a.min(), b.min()) > 0 else (a, b)
        a, b = a[:, b.std(axis=0) > 0], b[:, b.std(axis=0) > 0]
        limits = np.quantile(a, [0.025, 0.975], axis=0) - np.quantile(b, [0.025, 0.975], axis=0)
        found = a.mean(axis=0) - b.mean(axis=0), a.std(axis=0) - b.std(axis=0), limits
        worst = np.maximum(worst, [np.abs(x / b.std(axis=0)).max() for x in found])
    return worst


def figures(store: Store) -> Measured:
    ours, nuts, reference = map(store.load, ("ours", "nuts", "reference"))
    assert ours is not None
    ess, share, worst = least_ess(ours.draws), np.nan, np.full(3, np.nan)

    def gain(peer: Run | None) -> float:
        return ess / ours.sampling / (least_ess(peer.draws) / peer.sampling) if peer else np.nan

    if nuts:
        drawing = (nuts.sampling - nuts.warmup) * ess / least_ess(nuts.draws)
        share = (ours.compiling + ours.sampling) / (nuts.compiling + nuts.warmup + drawing)
    if reference:
        spellings = filter(None, [ours, store.load("other")])
        worst = np.max([errors(run.draws, reference.draws) for run in spellings], axis=0)
    over_nuts = np.nan if store.name in REFUSED else gain(nuts)  # There ours includes compiling.
    over_nutpie = gain(store.load("nutpie"))
    return Measured(store.name, ours.sampling, ess, over_nuts, over_nutpie, share, worst)


def summary(found: list[Measured]) -> str:
    """A table of the slowest, middle and fastest models and the large ones, and the extremes."""
    solved = sorted((x for x in found if x.name in GALLERY and x.gain > 0), key=lambda x: x.gain)
    places = sorted({0, len(solved) // 2, len(solved) - 1}) if solved else []
    shown = [*(solved[k] for k in places), *(x for x in found if x.name in LARGE)]
    header = ["Model", "Seconds", "Least ESS", "Over NUTS", "Over nutpie", "First call / NUTS's"]
    said = []
    if solved:
        median = np.median([x.gain for x in solved])
        said.append(f"The median gain over {len(solved)} models is **{median:.0f}×**.")
    if gains := [x.over_nutpie for x in found if x.over_nutpie > 0]:
        said.append(
            f"Over nutpie, on {len(gains)} models, the median gain is {np.median(gains):.0f}× and "
            f"the least is {min(gains):.1f}×."
        )
    if judged := [x.errors for x in found if np.isfinite(x.errors).all()]:
        mean, deviation, limit = np.max(judged, axis=0)
        said.append(
            f"The largest errors in {len(judged)} models are {mean:.2f} posterior deviations in a "
            f"mean, {deviation:.0%} in a deviation and {limit:.2f} in a 95% limit."
        )
    if shares := [x.share for x in found if x.name in REFUSED and x.share > 0]:
        said.append(
            f"On {len(shares)} models that `infer` leaves to NUTS, a call takes "
            f"{min(shares):.1f} to {max(shares):.1f} times as long as plain NUTS to the same ESS."
        )
    return f"{table(header, [x.cells() for x in shown])}\n\n{' '.join(said)}"
