"""run.py's decisions. Creating an environment and running pip are replaced by stand-ins."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


class Checkout:
    def __init__(self, folder, monkeypatch):
        for name in ("run.py", "pyproject.toml"):
            shutil.copy(ROOT / name, folder)
        self.folder, self.interrupt, self.calls = folder, False, []
        self.main = runpy.run_path(str(folder / "run.py"))["main"]
        monkeypatch.setattr("subprocess.call", self.call)

    def call(self, command, **_):
        if command[1] == "-I":
            return int(not (self.folder / ".venv/pyvenv.cfg").exists())
        self.calls.append(command[2:])
        if command[2] == "venv":
            (self.folder / ".venv/pyvenv.cfg").touch()
        if command[2] == "pip" and self.interrupt:
            (self.folder / ".venv/half-installed").touch()
            raise KeyboardInterrupt
        return 0

    def run(self, *arguments):
        self.calls.clear()
        assert self.main(list(arguments)) == 0
        return [call[0] for call in self.calls]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    return Checkout(tmp_path, monkeypatch)


def test_only_what_is_missing_is_installed(checkout):
    assert checkout.run("demo") == ["venv", "pip", "bayes_sparse"]
    assert checkout.run("demo") == ["bayes_sparse"]
    assert checkout.run("test", "-k", "a b") == ["pip", "pytest"]
    assert checkout.calls[-1] == ["pytest", "-n", "2", "-k", "a b"]
    assert checkout.run("demo") == ["bayes_sparse"]
    (checkout.folder / "pyproject.toml").write_text("changed")
    assert checkout.run("test") == ["pip", "pytest"]


def test_an_interrupted_install_is_started_again(checkout):
    checkout.interrupt = True
    with pytest.raises(KeyboardInterrupt):
        checkout.run("demo")
    checkout.interrupt = False
    assert checkout.run("demo") == ["venv", "pip", "bayes_sparse"]
    assert not (checkout.folder / ".venv/half-installed").exists()


def test_an_environment_made_by_the_user_is_never_deleted(checkout):
    (checkout.folder / ".venv").mkdir()
    (checkout.folder / ".venv/pyvenv.cfg").write_text("mine")
    assert checkout.run("demo") == ["pip", "bayes_sparse"]
    checkout.interrupt = True
    with pytest.raises(KeyboardInterrupt):
        checkout.run("test")
    checkout.interrupt = False
    assert checkout.run("test") == ["pip", "pytest"]
    assert (checkout.folder / ".venv/pyvenv.cfg").read_text() == "mine"


def test_an_old_python_is_told_what_it_needs(checkout, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"Python 3\.11 or later"):
        patch.setattr(sys, "version_info", (3, 10, 0))
        checkout.run("demo")
