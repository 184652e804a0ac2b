"""The figures behind `bayes_sparse.plot`."""
