"""Plumbing that every layer may use: compiling, threads, precision, errors."""
