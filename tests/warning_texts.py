"""The text of every warning in the source, with an ellipsis for whatever is filled in."""

import ast
import re
from pathlib import Path

import bayes_sparse

# A message is written in the call that gives it, or in a variable named `finding`.
MESSAGE_POSITION = {"warn": 0, "Doubt": 1}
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
        yield re.sub(r"{[^}]*}", "…", text), is_warning
        return
    message = None
    if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "finding":
        message = node.value
    if isinstance(node, ast.Call):
        position = MESSAGE_POSITION.get(ast.unparse(node.func).rpartition(".")[2], len(node.args))
        message = node.args[position] if position < len(node.args) else None
    for child in ast.iter_child_nodes(node):
        yield from _texts(child, is_warning or child is message, constants)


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
        for text, is_warning in _texts(tree, False, constants)
        if len(text.split()) >= FEWEST_WORDS and text.endswith((".", "…"))
    ]
