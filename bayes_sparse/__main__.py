"""`python -m bayes_sparse` is the `bayes-sparse` command."""

from bayes_sparse.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
