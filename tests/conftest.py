import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
gc.set_threshold(50_000)  # Compiling makes millions of objects, which it would walk too often.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="folder of real data sets; see docs/data.md")
    parser.addoption("--slow", action="store_true", help="also run the long Monte Carlo checks")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


@pytest.fixture(scope="session")
def data_folder(request):
    folder = request.config.getoption("--data")
    if folder is None:
        pytest.skip("needs --data FOLDER")
    return folder


@pytest.fixture(scope="module")
def dask_client():
    """A real cluster of two worker processes on loopback, as Dask's default for one module."""
    distributed = pytest.importorskip("distributed")
    # By default a worker that is restarting 15 s after an earlier death is closed for good.
    patience = {"distributed.deploy.lost-worker-timeout": "1h"}
    with (
        pytest.importorskip("dask").config.set(patience),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client
