"""The manual's examples run, in order, each page in a process and an empty folder of its own."""

import argparse
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bayes_sparse as bs
from bayes_sparse.cli.arguments import build_parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Shell examples elsewhere install the package or run its tests.
PAGES_WITH_COMMANDS = {"command-line.md"}
RUNNER = """
import json, subprocess, sys
namespace = {"__name__": "__main__"}
for page, line, language, code in json.load(sys.stdin):
    if language == "python":
        exec(compile("\\n" * line + code, page, "exec"), namespace)
    else:
        subprocess.run(["sh", "-e", "-c", code], check=True)
"""


def examples(page):
    text = page.read_text("utf-8")
    languages = "python|sh" if page.name in PAGES_WITH_COMMANDS and os.name == "posix" else "python"
    return [
        (str(page), text.count("\n", 0, block.start(2)), block[1], block[2])
        for block in re.finditer(f"^```({languages})\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    ]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [sys.executable, "-c", RUNNER],
        input=json.dumps(examples(page)),
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def reference_entry(name, value):
    """A public name as docs/api.md must show it: with its signature, where it has one."""
    if not callable(value) or name.endswith(("Warning", "UnsupportedModel", "Dataset")):
        return name
    signature = inspect.signature(value)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return name + str(inspect.Signature(bare)).replace("'", '"')


def test_the_reference_has_every_public_name_and_its_signature():
    text = " ".join((ROOT / "docs/api.md").read_text("utf-8").split())
    modules = {"bs": bs, "bs.io": bs.io, "bs.models": bs.models, "bs.plot": bs.plot}
    entries = [
        reference_entry(f"{prefix}.{name}", getattr(module, name))
        for prefix, module in modules.items()
        for name in module.__all__
    ]
    assert [entry for entry in entries if entry not in text] == []


def test_the_manual_names_every_option():
    text = "".join(
        (ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("command-line", "files")
    )
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    options = {
        option
        for command in commands.choices.values()
        for action in command._actions
        for option in action.option_strings
    }
    assert {o for o in options - {"-h"} if not re.search(rf"{o}(?![\w-])", text)} == set()
