"""The cache of compiled code: never stale, never fatal, and the same bits with it or without."""

import os
import shutil
import subprocess
import sys

import pytest

PROGRAM = """
import numpy as np, bayes_sparse as bs
from tests.glm_problems import planted
X, y = (np.concatenate(part) for part in zip(*(planted(300, seed=k) for k in range(4))))
print(bs.GAMPClassifier(engine="gibbs").fit(X, y).coef_.tolist())
"""
KERNEL = """
from bayes_sparse._runtime.jit import kernel, routine
from bayes_sparse.factor import FACTOR

@routine
def times(x):
    return FACTOR * x

@kernel
def scaled(x):
    return times(x)
"""


@pytest.mark.slow
def test_the_run_that_compiles_and_the_next_give_the_same_bits(tmp_path, pytestconfig):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    options = {"env": environment, "cwd": pytestconfig.rootpath, "text": True}
    first = subprocess.check_output([sys.executable, "-c", PROGRAM], **options)
    assert any(tmp_path.rglob("*.nbc"))
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], **options) == first


@pytest.fixture
def doubled(tmp_path, pytestconfig):
    """Runs a small kernel in a new process, from a copy of the runtime that the test may edit."""
    package = tmp_path / "bayes_sparse"
    source = pytestconfig.rootpath / "bayes_sparse" / "_runtime"
    shutil.copytree(source, package / "_runtime", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__init__.py").touch()
    (package / "factor.py").write_text("FACTOR = 2\n")
    (package / "scaling.py").write_text(KERNEL)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": ""}

    def run(before=""):
        program = f"{before}\nfrom bayes_sparse.scaling import scaled\nprint(scaled(21))"
        command = [sys.executable, "-B", "-c", program]
        return int(subprocess.check_output(command, env=environment, cwd=tmp_path))

    return run


def test_a_damaged_cache_is_replaced_and_an_edit_to_an_imported_file_is_noticed(doubled, tmp_path):
    assert doubled() == 42
    files = list(tmp_path.rglob("*.nb?"))
    assert files
    for file in files:
        file.write_bytes(b"")
    assert doubled() == 42
    (tmp_path / "bayes_sparse" / "factor.py").write_text("FACTOR = 3\n")
    assert doubled() == 63


def test_a_cache_that_cannot_be_written_is_no_error(doubled):
    pytest.importorskip("resource")
    assert doubled("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (100, 100))") == 42


def test_kernels_work_when_private_names_of_numba_are_gone(doubled):
    hiding = "import numba.core.ccallback, numba.core.codegen as g, numba.core.caching as c\n"
    hiding += "del g.JITCodeLibrary, c.FunctionCache"
    assert doubled(hiding) == 42


INDEXING = """
import sys
import numba, numpy as np
from bayes_sparse._runtime.structs import Floats, Struct, at

class Holder(Struct):
    values: Floats

holder_at, holder = Holder.reader(), Holder(values=np.arange(3.0))
read = numba.njit(lambda address, k: at(holder_at(address).values, 1)[k])
print(read(holder.address, int(sys.argv[1])))
"""


@pytest.mark.parametrize(
    ("index", "code", "output"), [(1, 0, "2.0\n"), (2, 1, "Index 2 is outside [-1, 2).\n")]
)
def test_an_index_past_a_records_array_can_be_caught(index, code, output):
    done = subprocess.run(
        [sys.executable, "-c", INDEXING, str(index)],
        env=os.environ | {"BAYES_SPARSE_CHECK_BOUNDS": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (code, output)
