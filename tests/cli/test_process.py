"""What can be seen only from outside the process."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

COMMAND = [sys.executable, "-m", "bayes_sparse"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and pipes")


def after(arguments, probe, before="", **environment):
    """Run a command in a new process, and return the value of `probe` there as it exits."""
    program = (
        f"import atexit, sys\n{before}\natexit.register(lambda: print({probe}))\n"
        "from bayes_sparse.cli import main\nsys.exit(main())"
    )
    command = [sys.executable, "-c", program, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.parametrize("name", ["", "demo", "fit", "predict", "evaluate", "select", "validate"])
def test_help_has_examples_and_imports_nothing_heavy(name):
    *text, loaded = after(f"{name} --help", "sys.modules.keys() & {'numpy', 'rich', 'numba'}")
    assert "examples:" in text
    assert loaded == "set()"


@pytest.mark.parametrize("method", ["gamp", "sbsc"])
def test_a_second_predict_compiles_nothing_and_leaves_jax_alone(run, samples, method):
    run(f"fit train.csv --method {method} -o m")
    expected = run("predict m test.csv").out.splitlines()
    before = (
        "from numba.core import event\n"
        "compiled = event.RecordingListener()\nevent.register('numba:run_pass', compiled)"
    )
    probe = "len(compiled.buffer), 'jax' in sys.modules"
    assert after("predict m test.csv", probe, before) == [*expected, "0 False"]


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    program = (
        "from numba.core import caching\nimport bayes_sparse as bs, numpy as np\n"
        "caching.CacheImpl._locator_classes[:] = [caching.UserProvidedCacheLocator]\n"
        "from bayes_sparse.models.compiled import evaluate\nprior = bs.models.Gaussian(1.0)\n"
        "evaluate(prior.sum_product(), prior.theta(), np.ones(1), np.ones(1))"
    )
    env = {"NUMBA_CACHE_DIR": str(tmp_path / "file/cache"), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, check=True)
    assert done.stderr.count(b"NUMBA_CACHE_DIR") == 1


def test_it_runs_with_nowhere_to_cache(run, samples):
    run("fit train.csv --method sbsc -o m")
    # Permissions would not stop root, but a folder cannot be made inside a file.
    nowhere = {"NUMBA_CACHE_DIR": os.path.abspath("train.csv/cache")}
    before = (
        "from numba.core import caching, event\n"
        "caching.CacheImpl._locator_classes[:] = [caching.UserProvidedCacheLocator]\n"
        "compiled = event.RecordingListener()\nevent.register('numba:run_pass', compiled)"
    )
    *rows, compiled = after("predict m test.csv", "bool(compiled.buffer)", before, **nowhere)
    assert (len(rows), compiled) == (41, "True")


@posix_only
@pytest.mark.parametrize("options", ["--method sbsc", "--engine gibbs"])
def test_ctrl_c_stops_a_long_fit_and_keeps_the_old_model(run, options):
    rng = np.random.default_rng(0)
    np.savez("big.npz", X=rng.normal(size=(4000, 128)), y=np.arange(4000) % 2)
    Path("m").write_text("old")
    arguments = f"fit big.npz -o m {options} --set max_iter=100000 --jobs 2".split()
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            while not process.stderr.readline().startswith("Fitting"):
                assert process.poll() is None
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=20) == 130
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    assert sorted(os.listdir()) == ["big.npz", "m"]
    assert Path("m").read_text() == "old"


@posix_only
def test_pipes_and_an_ascii_locale(run, samples):
    train = samples[0].replace("tumour", "tumeur bénigne")
    train.to_csv("train.csv", index=False)
    run("fit train.csv -o m")
    many = train.sample(5000, replace=True, random_state=0).to_csv(index=False).encode()
    result = subprocess.run(
        ["sh", "-c", '"$@" predict m - -q | head -1', "sh", *COMMAND],
        input=many,
        capture_output=True,
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    assert result.stdout.decode().endswith("probability_tumeur bénigne\n")
    assert result.stderr == b""


@pytest.mark.parametrize("label", ["diagnosis", "g2"])
def test_predicting_does_not_import_numba(run, samples, label):
    run(f"fit train.csv --label {label} -o m")
    assert after("predict m test.csv -o p.csv", "'numba' in sys.modules") == ["False"]
