"""An exact sampler for independent priors, whose moves change the set of active features."""
