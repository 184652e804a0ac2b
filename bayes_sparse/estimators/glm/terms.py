"""The older names that building.py and scales.py import."""

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.schema import DesignColumns
from bayes_sparse.structure.layout import Layout

Terms = DesignColumns


def by_design_column(layout: Layout, values: Array) -> Array:
    return layout.by_column(values)
