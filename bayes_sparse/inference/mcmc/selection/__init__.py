"""Exact samplers, compiled."""
