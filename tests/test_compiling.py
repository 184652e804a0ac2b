"""Compiled code gives the same bits, whether it was just compiled or loaded from the cache."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import numpy as np, bayes_sparse as bs
from tests.glm_problems import planted
X, y = (np.concatenate(part) for part in zip(*(planted(300, seed=k) for k in range(4))))
print(bs.GAMPClassifier(engine="gibbs").fit(X, y).coef_.tolist())
"""


@pytest.mark.slow
def test_the_run_that_compiles_and_the_next_give_the_same_bits(tmp_path, pytestconfig):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    options = {"env": environment, "cwd": pytestconfig.rootpath, "text": True}
    first = subprocess.check_output([sys.executable, "-c", PROGRAM], **options)
    assert any(tmp_path.rglob("*.nbc"))
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], **options) == first
