"""Run benchmarks, and write their tables into docs/performance.md.

Each benchmark is a module with `run(data: Path) -> str`. Its Markdown replaces whatever stands
between `<!-- name -->` and `<!-- /name -->` on that page.
"""

import argparse
import re
import sys
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def publish(name: str, markdown: str) -> None:
    section = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", re.DOTALL)
    draft = PAGE.with_suffix(".draft")
    draft.write_text(section.sub(lambda _: markdown + "\n", PAGE.read_text("utf-8")), "utf-8")
    draft.replace(PAGE)


def main() -> None:
    if sys.argv[1:2] == ["audit"]:  # It has options of its own.
        if markdown := import_module("benchmarks.audit.command").main(sys.argv[2:]):
            publish("audit", markdown)
        return
    known = re.findall(r"^<!-- (\w+) -->$", PAGE.read_text("utf-8"), re.MULTILINE)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--data", type=Path, required=True, help="see docs/data.md")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark named {', '.join(sorted(unknown))}; choose from {known}")
    for name in arguments.names or known:
        markdown = import_module(f"benchmarks.{name}").run(arguments.data)
        print(f"## {name}\n\n{markdown}\n", flush=True)
        if arguments.write:
            publish(name, markdown)


if __name__ == "__main__":
    main()
