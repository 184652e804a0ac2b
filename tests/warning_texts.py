"""The text of every warning in the source, with an ellipsis for whatever is filled in."""

import ast
import re
from pathlib import Path

import bayes_sparse

# A message is written in the call that gives it, or in code that speaks of doubts or of misfit.
DOUBTING = re.compile("doubt|misfit", re.IGNORECASE)
FEWEST_WORDS = 4


def _text(node, constants):
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(part, constants) or "…" for part in node.values)
    if isinstance(node, ast.FormattedValue) and isinstance(node.value, ast.Name):
        return constants.get(node.value.id)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _texts(node, is_warning, constants):
    """(text, whether it is a warning's) for each string but docstrings and errors."""
    if isinstance(node, ast.Raise) or (isinstance(node, ast.Expr) and _text(node.value, {})):
        return
    if text := _text(node, constants):
        yield text, is_warning
        return
    if isinstance(node, ast.FunctionDef):
        is_warning = is_warning or bool(DOUBTING.search(ast.unparse(node)))
    if isinstance(node, ast.Call):
        is_warning = is_warning or ast.unparse(node.func).rpartition(".")[2] == "warn"
    for child in ast.iter_child_nodes(node):
        yield from _texts(child, is_warning, constants)


def sentences():
    """(file, text, whether it is a warning's) for each sentence in the package."""
    root = Path(bayes_sparse.__file__).parent
    trees = {path: ast.parse(path.read_text("utf-8")) for path in sorted(root.rglob("*.py"))}
    constants = {
        node.targets[0].id: _text(node.value, {})
        for tree in trees.values()
        for node in tree.body
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }
    return [
        (path.relative_to(root).as_posix(), text, is_warning)
        for path, tree in trees.items()
        for text, is_warning in _texts(tree, bool(DOUBTING.search(path.stem)), constants)
        if len(text.split()) >= FEWEST_WORDS and text.endswith((".", "…"))
    ]
