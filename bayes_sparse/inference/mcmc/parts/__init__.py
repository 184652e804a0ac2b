"""Compiled routines that the samplers are built from. They know nothing of any one sampler."""
