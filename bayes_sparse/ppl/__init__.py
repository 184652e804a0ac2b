"""Reading a NumPyro function, and NumPyro's own MCMC."""
