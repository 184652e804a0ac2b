"""The `bayes-sparse` command. Nothing heavy is imported until the arguments have been read."""

from collections.abc import Sequence

from bayes_sparse.cli.arguments import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Without `argv`, act as the whole process."""
    arguments = parse(argv)

    from bayes_sparse.cli import process

    if argv is None:
        process.take_over()
    return process.run(arguments)
