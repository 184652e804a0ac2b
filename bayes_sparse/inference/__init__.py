"""How a model is solved: arrays in, a posterior out."""
