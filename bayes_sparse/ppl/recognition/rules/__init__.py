"""One rule for each pattern: of a latent site, of a weight's prior, and of a likelihood."""
