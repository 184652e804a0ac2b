"""Sparse coding: the weighted lasso, dictionary learning and variational EM."""
