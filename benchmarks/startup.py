"""How long `bayes-sparse predict` takes on a small file, beside Python's usual imports."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.harness import table, timed

COMMAND = ("-m", "bayes_sparse")
MODELS = {
    "classes": ("--label", "Attrition"),
    "regression": ("--label", "MonthlyIncome"),
    "SBSC": ("--label", "Attrition", "--method", "sbsc"),
}
ROWS, ROUNDS = 100, 7


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def peak_mebibytes(*arguments: object) -> float:
    """A child inherits its parent's peak, so a bare Python is put between them. Linux only."""
    watcher = (
        "import resource, subprocess, sys\n"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True)\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", watcher, sys.executable, *map(str, arguments)]
    return float(subprocess.check_output(command)) / 1024


def run(data: Path) -> str:
    training = data / "tables/attrition.csv.gz"
    with tempfile.TemporaryDirectory() as folder:
        new = Path(folder, "new.csv")
        pd.read_csv(training, nrows=ROWS).to_csv(new, index=False)
        commands = {"`import numpy, pandas`": ("-c", "import numpy, pandas")}
        for task, options in MODELS.items():
            model = Path(folder, task)
            python(*COMMAND, "fit", training, *options, "-o", model)
            commands[f"`predict`, {task}"] = (*COMMAND, "predict", model, new)
        # In turns, so that a slow spell of the machine falls on all of them.
        rounds = [
            [timed(lambda c=command: python(*c))[0] for command in commands.values()]
            for _ in range(ROUNDS)
        ]
        memory = [peak_mebibytes(*command) for command in commands.values()]
    best = list(map(min, zip(*rounds, strict=True)))
    rows = [
        [name, f"{t:.2f}", f"{t / best[0]:.1f}", f"{peak:.0f}"]
        for name, t, peak in zip(commands, best, memory, strict=True)
    ]
    return table(["Process", "Seconds", "Ratio", "MiB"], rows)
