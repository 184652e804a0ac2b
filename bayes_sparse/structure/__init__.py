"""What an engine is given: plain data, with no JAX."""
