"""An exact sampler for a `Hierarchy`.

Where the weights' precision matrix can be factored cheaply, whole or in blocks, `joint` moves many
at once, and their scales with them. Otherwise `piecewise` moves them in small sets. Both correct
every proposal by the true density, so the approximations behind them only ever cost time.
"""
