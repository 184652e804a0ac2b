"""The one function that chooses an engine, whichever front end built the structure."""

from dataclasses import replace
from typing import TYPE_CHECKING, overload

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.fitting.approximation import approximate
from bayes_sparse.fitting.doubts import examined
from bayes_sparse.fitting.options import Options
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.structure import Structure

if TYPE_CHECKING:
    from bayes_sparse.fitting.coding import CodingPosterior
    from bayes_sparse.structure.coding import CodingStructure

# One EP iteration within these limits takes about a tenth of a second and 300 MB at most.
EP_PRODUCTS = 5e8
EP_ENTRIES = 1e7


@overload
def solve(structure: Structure, options: Options) -> Posterior: ...
@overload
def solve(structure: "CodingStructure", options: Options) -> "CodingPosterior": ...
def solve(
    structure: "Structure | CodingStructure", options: Options
) -> "Posterior | CodingPosterior":
    """The posterior of the first engine that converges, or else of the last."""
    if not isinstance(structure, Structure):
        from bayes_sparse.fitting.coding import solve_coding  # Its imports would slow the others.

        return solve_coding(structure, options)
    rows, columns = structure.data.shape
    engines = ["gamp"]
    refusal = EP.refusal(structure, options.backend)
    if options.engine == "ep":
        if refusal:
            raise UnsupportedModel(refusal)
        require_memory(80.0 * rows * columns, f"EP on {rows} × {columns}", "Use engine='gamp'.")
        engines = ["ep"]
    elif options.engine == "auto" and not refusal and _ep_is_affordable(rows, columns):
        engines = ["ep", "gamp"]
    with single_threaded_blas():
        for engine in engines:
            posterior = approximate(structure, replace(options, engine=engine))
            if posterior.converged:
                break
        return examined(structure, posterior)


def _ep_is_affordable(rows: int, columns: int) -> bool:
    return rows * columns <= EP_ENTRIES and rows * columns * min(rows, columns) <= EP_PRODUCTS
