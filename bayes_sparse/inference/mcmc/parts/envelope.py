"""The Cholesky factor of a sparse precision, stored by its envelope (George and Liu 1981)."""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints, Struct, at
from bayes_sparse.inference.mcmc.parts.vectors import add_multiple, dot, fill


class EnvelopeRows(Struct):
    """Where a Cholesky factor may be non-zero: row i from column `first[i]`, at `base[i] + j`.

    Column j is in some of the rows up to `head_end[j]`, and in every row from `n_head` on.
    """

    n: int
    n_head: int
    n_stored: int
    first: Ints
    base: Ints
    head_end: Ints


class EnvelopeRoot(Struct):
    """A Normal with precision LLᵀ and mean L⁻ᵀ centre."""

    lower: Floats
    inverse_diagonal: Floats
    centre: Floats


@routine
def factorise_envelope(envelope: EnvelopeRows, root: EnvelopeRoot) -> float:
    """Turn a precision and the gradient at 0 into L and the centre, in place.

    Returns log det L. A pivot that is not positive is replaced, since any L keeps the moves exact.
    """
    n, base = envelope.n, envelope.base
    first, lower, centre = envelope.first, root.lower, root.centre
    log_determinant, product = 0.0, 1.0
    for j in range(n):
        start, length = first[j], j - first[j]
        row = at(lower, base[j] + start)
        pivot = row[length]
        row[length] = math.sqrt(max(abs(pivot - dot(row, row, length)), 1e-14 * abs(pivot), 1e-100))
        root.inverse_diagonal[j] = shrink = 1 / row[length]
        centre[j] = (centre[j] - dot(row, at(centre, start), length)) * shrink
        product *= row[length]
        if product < 1e-100 or product > 1e100:
            log_determinant, product = log_determinant + math.log(product), 1.0
        for i in range(j + 1, envelope.head_end[j]):
            if first[i] <= j:
                shared = max(start, first[i])
                known = dot(at(lower, base[i] + shared), at(lower, base[j] + shared), j - shared)
                lower[base[i] + j] = (lower[base[i] + j] - known) * shrink
        i = max(j + 1, envelope.n_head)
        while i + 4 <= n:  # Four rows at a time share each load of the pivot's row.
            a, b = at(lower, base[i] + start), at(lower, base[i + 1] + start)
            c, d = at(lower, base[i + 2] + start), at(lower, base[i + 3] + start)
            ta = tb = tc = td = 0.0
            for k in range(length):
                ta, tb = ta + a[k] * row[k], tb + b[k] * row[k]
                tc, td = tc + c[k] * row[k], td + d[k] * row[k]
            a[length], b[length] = (a[length] - ta) * shrink, (b[length] - tb) * shrink
            c[length], d[length] = (c[length] - tc) * shrink, (d[length] - td) * shrink
            i += 4
        for rest in range(i, n):
            other = at(lower, base[rest] + start)
            other[length] = (other[length] - dot(other, row, length)) * shrink
    return log_determinant + math.log(product)


@routine
def whiten_by_envelope(envelope: EnvelopeRows, root: EnvelopeRoot, x: Floats, u: Floats) -> None:
    """u = Lᵀx − centre."""
    for i in range(envelope.n):
        start, u[i] = envelope.first[i], -root.centre[i]
        add_multiple(at(root.lower, envelope.base[i] + start), x[i], at(u, start), i + 1 - start)


@routine
def solve_envelope_upper(envelope: EnvelopeRows, root: EnvelopeRoot, x: Floats) -> None:
    """x becomes L⁻ᵀx."""
    for i in range(envelope.n - 1, -1, -1):
        start = envelope.first[i]
        x[i] *= root.inverse_diagonal[i]
        add_multiple(at(root.lower, envelope.base[i] + start), -x[i], at(x, start), i - start)


@routine
def solve_envelope_lower(envelope: EnvelopeRows, root: EnvelopeRoot, x: Floats) -> None:
    """x becomes L⁻¹x."""
    for i in range(envelope.n):
        start = envelope.first[i]
        known = dot(at(root.lower, envelope.base[i] + start), at(x, start), i - start)
        x[i] = (x[i] - known) * root.inverse_diagonal[i]


@routine
def invert_envelope(
    envelope: EnvelopeRows, root: EnvelopeRoot, covariance: Floats, work: Floats
) -> None:
    """The entries of (LLᵀ)⁻¹ on the envelope (Takahashi et al. 1973). `work` has room for 2n."""
    base, first, column, product = envelope.base, envelope.first, work, at(work, envelope.n)
    for j in range(envelope.n - 1, -1, -1):
        head_end, tail = max(envelope.head_end[j], j + 1), max(envelope.n_head, j + 1)
        for low, high in ((j + 1, head_end), (tail, envelope.n)):
            fill(at(product, low), 0.0, high - low)
            for i in range(low, high):
                column[i] = root.lower[base[i] + j] if first[i] <= j else 0.0
                if first[i] <= j:
                    row = at(covariance, base[i])
                    product[i] += row[i] * column[i]
                    for start, end in ((j + 1, min(i, head_end)), (tail, i)):
                        product[i] += dot(at(row, start), at(column, start), end - start)
                        add_multiple(at(row, start), column[i], at(product, start), end - start)
        shrink, explained = root.inverse_diagonal[j], 0.0
        for low, high in ((j + 1, head_end), (tail, envelope.n)):
            for i in range(low, high):
                if first[i] <= j:
                    covariance[base[i] + j] = -shrink * product[i]
                    explained += column[i] * product[i]
        covariance[base[j] + j] = shrink * shrink * (1 + explained)
