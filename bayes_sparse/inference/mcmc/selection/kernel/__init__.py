"""The moves of the sampler for independent priors, with or without a spike."""
