import io
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from bayes_sparse.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out))


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        result = Result(main([*line.split(), *map(str, more)]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def samples(tmp_path):
    """train.csv and test.csv, in which only g0 and g1 matter."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(160, 8)).round(3), columns=[f"g{j}" for j in range(8)])
    score = 2 * table.g0 - 2 * table.g1 + rng.normal(size=160)
    table.insert(0, "diagnosis", np.where(score > 0, "tumour", "normal"))
    table.insert(0, "sample", [f"s{i}" for i in range(160)])
    train, test = table[:120], table[120:].reset_index(drop=True)
    train.to_csv(tmp_path / "train.csv", index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    return train, test
