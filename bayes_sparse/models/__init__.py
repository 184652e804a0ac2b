"""What is assumed: priors, likelihoods and NumPyro models."""
