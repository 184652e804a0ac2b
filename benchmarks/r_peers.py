"""Running the peers that are written in R, on one thread, timed inside R."""

import shutil
import subprocess
import tempfile
from functools import cache
from os import environ
from pathlib import Path

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix

_PRELUDE = """
take <- function(name) readBin(name, "double", file.size(name) / 8)
give <- function(name, value) writeBin(as.double(value), paste0(name, ".out"))
seconds <- function(work) system.time(work)[["elapsed"]]
set.seed(0)
"""


@cache
def has_r(package: str) -> bool:
    """Whether Rscript is on the PATH, with this package."""
    command = ["Rscript", "-e", f"library({package})"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def in_r(package: str, code: str, **inputs: Matrix) -> dict[str, Array]:
    """Run `code` with these variables, and return each vector that it passes to give(name, ...)."""
    lines = [_PRELUDE, f"suppressMessages(library({package}))"]
    with tempfile.TemporaryDirectory() as folder:

        def stored(name: str, values: Array) -> str:
            np.asarray(values, float).ravel("F").tofile(Path(folder, name))
            return f"take('{name}')"

        for name, value in inputs.items():
            if sparse.issparse(value):
                X = sparse.coo_matrix(value)
                i, j, x = map(
                    stored, (f"{name}.{k}" for k in "ijx"), (X.row + 1, X.col + 1, X.data)
                )
                lines.append(f"{name} <- Matrix::sparseMatrix({i}, {j}, x={x}, dims=c{X.shape})")
            elif np.ndim(value) == 2:
                lines.append(f"{name} <- matrix({stored(name, value)}, {len(value)})")
            else:
                lines.append(f"{name} <- {stored(name, value)}")
        Path(folder, "run.R").write_text("\n".join([*lines, code]))
        one_thread = environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(
            ["Rscript", "run.R"], cwd=folder, env=one_thread, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr[-2000:])
        return {path.stem: np.fromfile(path) for path in Path(folder).glob("*.out")}


def cv_glmnet(X: Matrix, y: Array, X_test: Matrix, family: str) -> tuple[float, Array]:
    """Seconds for five folds of the default path, and the best penalty's predicted means.

    Classes have a column each in the multinomial family, in sorted order. Sparse columns are left
    unscaled, as they are by every other solver here.
    """
    if family in ("binomial", "multinomial"):
        y = np.unique(y, return_inverse=True)[1]
    folds = np.empty(len(y))
    folds[np.argsort(y, kind="stable")] = 1 + np.arange(len(y)) % 5  # Stratified.
    scaled = str(not sparse.issparse(X)).upper()
    code = f"""
    invisible(glmnet(X, y, "{family}", nlambda=3, lambda.min.ratio=0.9))  # Loads its methods.
    give("seconds", seconds(fit <- cv.glmnet(X, y, family="{family}", foldid=folds,
                                             standardize={scaled})))
    give("mean", predict(fit, new, s="lambda.min", type="response"))
    """
    found = in_r("glmnet", code, X=X, y=y, new=X_test, folds=folds)
    return found["seconds"][0], np.squeeze(found["mean"].reshape(-1, X_test.shape[0]).T)
