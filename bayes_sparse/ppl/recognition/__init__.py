"""Recognising a user's NumPyro function as a model that one of our engines solves.

`dependencies` puts the sites in one graph, `roles` finds the weights in it, and `reading` takes it
apart into rows, a design and priors. `rules` match patterns in those, and `verification` holds the
reading to the function's own log density.
"""
