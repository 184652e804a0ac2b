import numpy as np
import pytest
from matplotlib.figure import Figure

import bayes_sparse as bs
from bayes_sparse import plot


def test_credible_sets_stand_at_their_positions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 6))
    model = bs.GAMPRegressor(random_state=0).fit(X, 2 * X[:, 4] + rng.normal(size=100))
    positions = 1_000_000 + 250 * np.arange(6) ** 2
    ax = plot.credible_sets(model, positions=positions, ax=Figure().subplots())
    assert ax.get_xlabel() == "Position"
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), positions)
    assert ax.collections[0].get_offsets()[0, 0] == positions[4]
    with pytest.raises(ValueError, match="each of the 6 features"):
        plot.credible_sets(model, positions=positions[1:])
