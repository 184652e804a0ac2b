"""Run the notebooks from top to bottom, and fail if any cell does.

    python .ci/run_notebooks.py [--write] [NOTEBOOK ...]

With --write, the outputs are stored in the notebooks. Set BAYES_SPARSE_DATA to the folder of
docs/data.md to run them on the larger data.
"""

import argparse
import os
import re
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent.parent / "notebooks"
# A warning starts with the path of the kernel's temporary file, which is no part of the lesson.
WARNING_SOURCE = re.compile(r"^\S+\.py:\d+: ", re.MULTILINE)
# NumPyro's progress bars ask for widgets on import, and no notebook shows one.
QUIET = "ignore:IProgress not found"


def run(path: Path, write: bool) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as empty:
        resources = {"metadata": {"path": empty}}
        client = NotebookClient(notebook, timeout=900, record_timing=False, resources=resources)
        client.coalesce_streams = True
        client.execute()
    if not write:
        return
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if output.output_type == "stream":
                output.text = WARNING_SOURCE.sub("", output.text)
    draft = path.with_suffix(".draft")
    nbformat.write(notebook, draft)
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("notebooks", nargs="*", type=Path, help="default: all of them")
    parser.add_argument("--write", action="store_true", help="store the outputs")
    arguments = parser.parse_args()
    os.environ.pop("MPLBACKEND", None)  # Figures must reach the notebook.
    os.environ["PYTHONWARNINGS"] = QUIET
    if data := os.environ.get("BAYES_SPARSE_DATA"):
        os.environ["BAYES_SPARSE_DATA"] = str(Path(data).resolve())
    for path in arguments.notebooks or sorted(FOLDER.glob("*.ipynb")):
        start = time.perf_counter()
        run(path, arguments.write)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
