"""Every speed target in one table. Name groups of lines to measure only those.

    python -m benchmarks.targets --data FOLDER [tasks] [rcv1] [lasso] [infer] [shell]

A limit is the figure that the hardware allows: each GAMP iteration only reading X once, the lasso
only making its matrix product, a process only importing.
"""

import argparse
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import bayes_sparse as bs
from benchmarks.harness import read_seconds, table, timed, with_peak_memory

Line = tuple[str, str, str, str, float]  # The work, its figure, target and limit, and peak bytes.


def tasks(data: Path) -> list[Line]:
    from benchmarks.gamp_solvers import measure

    seconds, loss, peers, memory, reading = measure(data)
    ours, default, liblinear = seconds[:3]
    lines = []
    for name, chosen, target in (
        *[(f"the fastest of {', '.join(peers)}", slice(3, None), "5×, 1×")] * bool(peers),
        ("liblinear", slice(2, 3), "10×"),
    ):
        fastest = np.nanargmin(seconds[chosen], axis=0), range(len(ours))
        theirs, their_loss = seconds[chosen][fastest], loss[chosen][fastest].mean()
        figure = (
            f"{gmean(theirs / ours):.1f}×, least {min(theirs / ours):.1f}×; "
            f"log loss {loss[0].mean():.3f} to {their_loss:.3f}"
        )
        limit = f"{gmean(theirs / reading):.0f}×"
        lines.append((f'`engine="gamp"` against {name}', figure, target, limit, memory[0].max()))
    slower = _span((default / liblinear)[~np.isnan(default)])
    work = "The default on microarrays, in liblinear's times"
    return [*lines, (work, slower, "3", "", np.nanmax(memory[1]))]


def rcv1(data: Path) -> list[Line]:
    from benchmarks.gamp_large import CROSS_VALIDATED, TUNED, corpus, gamp, liblinear

    X, peer, one, two = corpus()[0], liblinear().seconds, gamp(TUNED), gamp(TUNED, n_jobs=2)
    w, s, read = np.ones(X.shape[1]), np.ones(X.shape[0]), read_seconds(X)
    pair = timed(lambda: (X @ w, X.T @ s), 5)[0]

    def against_liblinear(work: str, name: str, target: str, share: float) -> Line:
        found = gamp(name)
        limit = peer / (share * read * len(found.steps))
        return work, f"{peer / found.seconds:.1f}×", target, f"{limit:.0f}×", found.memory

    steps = f"{np.median(one.steps) / pair:.1f}", "1.5", f"{read / pair:.1f}"
    if not np.array_equal(one.coef, two.coef):
        raise RuntimeError("Two threads gave another answer than one.")
    return [
        against_liblinear("RCV1's shape, tuned, against liblinear", TUNED, "10×", 1),
        ("An iteration there, in SciPy's pairs of products", *steps, one.memory),
        against_liblinear("Cross-validated max-sum there", CROSS_VALIDATED, "1.5×", 1 / 2),
        ("Two threads there", f"{one.seconds / two.seconds:.2f}×", "1.8×", "2×", two.memory),
    ]


def lasso(data: Path) -> list[Line]:
    from benchmarks import lasso

    text = lasso.run(data)
    cold, warm, limit = (_span(_column(text, name)) for name in ("Cold", "Warm", "Limit"))
    memory = 2**20 * float(text.partition("Peak memory is ")[2].split()[0])
    work = "`weighted_lasso` against SPAMS, cold and warm"
    return [(work, f"{cold}×, {warm}×", "10×, 15×", f"{limit}×", memory)]


def infer(data: Path) -> list[Line]:
    from benchmarks import infer_speed

    figure = _span(_column(infer_speed.run(data), "Ratio"))
    rows, columns, sparsity = infer_speed.PROBLEMS[-1]
    problem = infer_speed.problem(rows, columns, sparsity, seed=2)
    call = partial(bs.infer, bs.models.spike_slab_probit, *problem, sparsity=sparsity)
    work = "First `infer`, against one NUTS chain"
    return [(work, f"{figure}×", "15×", "", with_peak_memory(call)[0])]


def shell(data: Path) -> list[Line]:
    from benchmarks import startup

    text = startup.run(data)
    figure, memory = _span(_column(text, "Ratio")[1:]), 2**20 * max(_column(text, "MiB"))
    return [("`bayes-sparse predict`, in imports of NumPy and pandas", figure, "2", "1", memory)]


GROUPS = {group.__name__: group for group in (tasks, rcv1, lasso, infer, shell)}


def _column(markdown: str, name: str) -> list[float]:
    """The numbers under the first heading of this name, in another benchmark's table."""
    lines = (line for line in markdown.splitlines() if line.startswith("|"))
    header, _, *rows = ([cell.strip(" *×") for cell in line.split("|")] for line in lines)
    return [float(row[header.index(name)]) for row in rows]


def _span(values: Iterable[float]) -> str:
    low, *_, high = sorted([*values] * 2)
    return "–".join(dict.fromkeys(f"{x:.0f}" if x >= 20 else f"{x:.1f}" for x in (low, high)))


def run(data: Path, groups: Iterable[str] = GROUPS) -> str:
    lines = [line for group in groups for line in GROUPS[group](data)]
    rows = [[*words, f"{memory / 2**20:.0f}"] for *words, memory in lines]
    return table(["Work", "Measured", "Target", "Limit", "Peak MiB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.targets", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--data", type=Path, required=True, help="see docs/data.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no group named {', '.join(sorted(unknown))}; choose from {list(GROUPS)}")
    print(run(arguments.data, arguments.groups or GROUPS))
