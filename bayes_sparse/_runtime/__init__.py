"""Plumbing that every layer may use: compiling, threads, precision, errors."""

__version__ = "0.1.0"
