"""Priors on one weight, a file each."""
