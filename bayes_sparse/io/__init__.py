"""Reading data files. Model files are written and read by `bayes_sparse.save` and `load`."""

from bayes_sparse._runtime.errors import DataWarning
from bayes_sparse.io.dataset import Dataset
from bayes_sparse.io.reading import read

__all__ = ["DataWarning", "Dataset", "read"]
