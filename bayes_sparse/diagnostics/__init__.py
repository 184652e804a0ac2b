"""How good an answer is: ArviZ output, comparison with MCMC, plots."""
