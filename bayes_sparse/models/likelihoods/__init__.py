"""Likelihoods of one observation, a file each."""
