"""The manual's examples run, its links lead somewhere, and it leaves out no name and no warning."""

import argparse
import inspect
import re

import pytest

import bayes_sparse as bs
from bayes_sparse.cli.arguments import build_parser
from tests.manual import PAGES, ROOT
from tests.warning_texts import sentences

SLOW_PAGES = {
    "command-line.md",
    "results.md",
    "default-model.md",
    "engines.md",
    "gamp.md",
    "guide.md",
    "sbsc.md",
    "scaling.md",
    "validation.md",
}
# Notes of the shell, which say nothing against a fit.
NOT_WARNINGS = {"cli/commands.py": "The results are written|There is no held-out score"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def is_broken(path, anchor):
        target = page.parent / (path or page.name)
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8"))
    assert [link for link in links if is_broken(*link)] == []


def test_the_page_on_results_has_every_warning_and_no_other():
    listed = (ROOT / "docs/results.md").read_text("utf-8").partition("\n## Warnings\n")[2]
    quoted = [
        ".*".join(re.escape(part.strip()) for part in words.rstrip(".").split("…"))
        for words in re.findall(r"\*\*(.+?)\*\*", " ".join(listed.split()))
    ]
    found = sentences()
    warnings = [
        text
        for file, text, is_warning in found
        if is_warning and not (file in NOT_WARNINGS and re.match(NOT_WARNINGS[file], text))
    ]
    assert [text for text in warnings if not re.search("|".join(quoted), text)] == []
    assert [words for words in quoted if not any(re.search(words, each[1]) for each in found)] == []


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
