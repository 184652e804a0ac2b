"""Recognising a user's NumPyro function as a model that a fast engine solves.

`roles` proposes what each site is, `glm` or `coding` reads the numbers off, and `verification`
holds the result to the function's own log density. Only the last step has to be right: whatever
the others get wrong ends in `UnsupportedModel`.
"""
