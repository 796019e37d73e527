"""LLVM code that computes the cubic B-spline's four weights as one vector, as numba would not."""

from typing import Any

import numpy as np
from llvmlite import ir

# The four pieces as polynomials in t, in columns, from the highest power down.
PIECES = np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 0, 3, 0], [1, 4, 1, 0]]) / 6

FOUR = ir.VectorType(ir.DoubleType(), 4)
LANE = ir.IntType(32)
FUSED = ["contract"]


def weights_at(code: Any, t: Any) -> Any:
    """The weights of the four nodes around a place that is the fraction t into its cell."""
    t = fourfold(code, t)
    value, *rest = (FOUR(row) for row in PIECES.tolist())
    for row in rest:
        value = multiply_add(code, value, t, row)
    return value


def multiply_add(code: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit a·b + c, fused where the processor can."""
    return code.fadd(code.fmul(a, b, flags=FUSED), c, flags=FUSED)


def lanes(code: Any, vector: Any, *order: int) -> Any:
    """Emit a vector made of the given lanes of `vector`, in this order."""
    return code.shuffle_vector(vector, vector, ir.VectorType(LANE, 4)([*order]))


def fourfold(code: Any, value: Any) -> Any:
    """Emit a vector with `value` in all four lanes."""
    return lanes(code, code.insert_element(FOUR(None), value, LANE(0)), 0, 0, 0, 0)


def four_at(code: Any, data: Any, index: Any) -> Any:
    """Emit a pointer to four elements of an array. It has only one element's alignment."""
    return code.bitcast(code.gep(data, [index]), FOUR.as_pointer())
