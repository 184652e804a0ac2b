#!/usr/bin/env python3
"""Run the demo or the tests, with nothing installed but Python.

    python3 run.py demo [options of `bayes-sparse demo`]
    python3 run.py test [options of pytest]

The first run creates .venv beside this file and installs the package into it.
"""

# This file keeps to old syntax, so that any Python gets as far as the message about its age.
# ruff: noqa: RUF005, UP036
import hashlib
import os
import shutil
import subprocess
import sys

ROOT = os.path.dirname(os.path.abspath(__file__))
VENV = os.path.join(ROOT, ".venv")
PYTHON = os.path.join(VENV, *(["Scripts", "python.exe"] if os.name == "nt" else ["bin", "python"]))
OURS = os.path.join(VENV, "made-by-run-py")
INSTALLED = os.path.join(VENV, "installed-by-run-py")
TARGETS = {"demo": ".", "test": ".[test]"}
MODULES = {"demo": ["bayes_sparse", "numpyro"], "test": ["bayes_sparse", "pytest", "xdist"]}


def say(message):
    sys.stderr.write(message + "\n")
    sys.stderr.flush()


def has_modules(names):
    """Whether the environment's Python starts, is new enough, and finds these modules."""
    probe = (
        "import sys, importlib.util as u; "
        "sys.exit(sys.version_info < (3, 11) or not all(map(u.find_spec, sys.argv[1:])))"
    )
    try:
        return subprocess.call([PYTHON, "-I", "-c", probe] + names, stderr=subprocess.DEVNULL) == 0
    except OSError:
        return False


def stamp(target):
    """Changes when the dependencies do, or when the checkout moves."""
    with open(os.path.join(ROOT, "pyproject.toml"), "rb") as project:
        return hashlib.sha256(project.read() + os.fsencode(ROOT + target)).hexdigest()


def is_installed(command):
    if not os.path.exists(INSTALLED):
        return False
    with open(INSTALLED) as record:
        done = record.read()
    # The tests' environment holds all that the demo needs.
    is_current = done in (stamp(TARGETS[command]), stamp(TARGETS["test"]))
    return is_current and has_modules(MODULES[command])


def prepare_environment():
    """Leave an environment with a working pip, and with no package half installed."""
    # Only an environment that this script made is ever deleted by it.
    if os.path.exists(OURS) and not (os.path.exists(INSTALLED) and has_modules(["pip"])):
        say("The environment in .venv is incomplete, so it is being made again.")
        shutil.rmtree(VENV)
    if has_modules(["pip"]):
        return
    say("Creating the environment in .venv")
    if not os.path.exists(VENV):
        os.mkdir(VENV)
        open(OURS, "w").close()
    if subprocess.call([sys.executable, "-m", "venv", VENV]) or not has_modules(["pip"]):
        sys.exit(
            "Could not create .venv. If it exists, delete it. On Debian and Ubuntu, "
            "`sudo apt install python3-venv` provides the missing part of Python."
        )


def install(command):
    prepare_environment()
    if os.path.exists(INSTALLED):
        os.remove(INSTALLED)
    say("Installing bayes_sparse and its dependencies. This takes a few minutes, once.")
    pip = [PYTHON, "-m", "pip", "install", "--disable-pip-version-check", "-e", TARGETS[command]]
    if subprocess.call(pip, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's reason is above. Run this command again to retry.")
    with open(INSTALLED, "w") as record:
        record.write(stamp(TARGETS[command]))


def main(arguments):
    if sys.version_info < (3, 11):
        sys.exit(
            "bayes_sparse needs Python 3.11 or later, and this is "
            + sys.version.split()[0]
            + ". Get a newer one from https://www.python.org/downloads/ and run this with it."
        )
    if not arguments or arguments[0] not in TARGETS:
        say(__doc__)
        return 0 if arguments[:1] in (["-h"], ["--help"]) else 2
    command, options = arguments[0], arguments[1:]
    if not is_installed(command):
        install(command)
    if command == "demo":
        return subprocess.call([PYTHON, "-m", "bayes_sparse", "demo"] + options)
    return subprocess.call([PYTHON, "-m", "pytest", "-n", "2"] + options, cwd=ROOT)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
