"""A traced function without JAX, so that nothing is compiled to evaluate it a few times.

A `Tape` runs its operations in NumPy. A `Graph` says how each number in it depends on the latent
sites, and is what recognition reads.
"""
