"""Running the manual's examples, and writing their outputs and pictures into its pages.

    python -m tests.manual --data FOLDER docs/guide.md

A page's examples run in order, in a process and an empty folder of their own. A `text` block right
after a Python block is that block's output. A picture is a file that an example saves.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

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
    print(end="\\f", flush=True)
"""
BLOCK = r"^```({})\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?"


def examples(page):
    """Matches, whose groups are the language, the code and any output that the page shows."""
    languages = "python|sh" if page.name in PAGES_WITH_COMMANDS and os.name == "posix" else "python"
    return list(re.finditer(BLOCK.format(languages), page.read_text("utf-8"), re.M | re.S))


def needs_data(example):
    return '"data/' in example[2]


def run(page, blocks, folder, data=None):
    """The finished process. In its `stdout`, a form feed ends each block's output."""
    if data:
        (folder / "data").symlink_to(data.resolve())
    listed = [(str(page), b.string.count("\n", 0, b.start(2)), b[1], b[2]) for b in blocks]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, "-c", RUNNER],
        input=json.dumps(listed),
        cwd=folder,
        env={**os.environ, "PATH": path, "PYTHONUTF8": "1", "MPLBACKEND": "Agg"},
        capture_output=True,
        encoding="utf-8",
    )


def refresh(page, data):
    text, blocks = page.read_text("utf-8"), examples(page)
    with tempfile.TemporaryDirectory() as folder:
        result = run(page, blocks, Path(folder), data)
        print(result.stderr, end="", file=sys.stderr)
        result.check_returncode()
        for target in re.findall(r"!\[.*?\]\((.*?)\)", text):
            if (picture := Path(folder, Path(target).name)).exists():
                shutil.copy(picture, page.parent / target)
    for block, output in reversed(list(zip(blocks, result.stdout.split("\f"), strict=False))):
        if block[1] == "python" and block[3] is not None:
            output = re.sub(r" +$", "", output, flags=re.M)
            text = text[: block.start(3)] + output + text[block.end(3) :]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.manual", description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--data", type=Path, help="see docs/data.md")
    arguments = parser.parse_args()
    for each in arguments.pages:
        refresh(each.resolve(), arguments.data)
