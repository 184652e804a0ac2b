"""What the command line and the default model still read, until they take `fitted_`."""

from typing import Any

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.schema import NUMBER, DesignColumns
from bayes_sparse.structure.layout import Layout

__all__ = ["NUMBER", "Terms"]
Terms = DesignColumns


def by_design_column(layout: Layout, values: Array) -> Array:
    return layout.by_column(values)


def _baseline(model: Any) -> Any:
    return model.fitted_.baseline or model.no_baseline


class ShellAttributes:
    fitted_: Any
    layout_ = property(lambda self: self.fitted_.layout)
    posteriors_ = property(lambda self: self.fitted_.posteriors)
    calibrations_ = property(lambda self: [p.calibration for p in self.fitted_.posteriors])
    curves_ = property(lambda self: self.fitted_.schema.curves)
    factors_ = property(lambda self: self.fitted_.schema.factors)
    has_offset_ = property(lambda self: self.fitted_.response.has_offset)
    baseline_ = property(_baseline)

    def _forced(self) -> Array:
        return self.fitted_.schema.forced
