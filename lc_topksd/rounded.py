"""Vectors rounded to 8 bits, which give one query's dot products with a known error.

One query's time goes into reading all vectors from memory, and these are a quarter of the size. numpy has no
fast product of bytes, so onnxruntime does that step.
"""

import functools
import math
import platform
from typing import Any

import numpy as np

from lc_topksd import runtime
from lc_topksd.arrays import Floats

_FEWEST_VALUES = 1_000_000  # Fewer stay in the CPU's cache as float32.
_ROWS_AT_ONCE = 256
_HIGHEST = 127  # For the query too. With all 8 bits, sums would overflow on CPUs without VNNI.
_UINT8, _INT8, _INT32 = 2, 3, 6  # ONNX's numbers for these types.


def is_worth_rounding(vectors: Floats) -> bool:
    """Whether rounding makes a search quicker. Only on x86 has onnxruntime a routine for a single query."""
    is_quicker = vectors.size >= _FEWEST_VALUES and platform.machine() in ("x86_64", "AMD64")
    return is_quicker and runtime.is_without_telemetry()


class Rounded:
    """Unit vectors as whole multiples of a step, which each has its own of."""

    def __init__(self, vectors: Floats) -> None:
        self._columns = np.empty(vectors.shape[::-1], np.int8)
        self._steps, self._sums = np.empty((2, len(vectors)), np.float32)
        self._error = 0.0
        for start in range(0, len(vectors), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            steps = self._steps[rows] = np.maximum(np.abs(vectors[rows]).max(axis=1), 1e-9) / _HIGHEST
            scaled = vectors[rows] / steps[:, None]
            whole = np.rint(scaled)
            self._columns[:, rows], self._sums[rows] = whole.astype(np.int8).T, whole.sum(axis=1)
            scaled -= whole
            self._error = max(self._error, float((np.sqrt(np.vecdot(scaled, scaled)) * steps).max()))

    def products(self, query: Floats) -> tuple[Floats, float]:
        """A unit query's dot product with each vector, and the most by which the rounding changed any."""
        lowest = float(query.min())
        step = max(float(query.max()) - lowest, 1e-9) / _HIGHEST
        scaled = (query - lowest) / step
        whole = np.rint(scaled)
        inputs = {"query": whole.astype(np.uint8)[None], "columns": self._columns}
        products = _session().run(["products"], inputs)[0][0].astype(np.float32)
        products *= step
        products += lowest * self._sums
        products *= self._steps
        scaled -= whole
        # By the Cauchy-Schwarz inequality, each side's rounding counts by its length times the other side's.
        return products, self._error + step * math.sqrt(scaled @ scaled) * (1 + self._error)


@functools.cache
def _session() -> Any:
    """An ONNX model of one operation. The numbers are those of the fields in onnx.proto."""

    def tensor(name: bytes, kind: int) -> bytes:
        return _field(1, name) + _field(2, _field(1, _field(1, kind)))

    node = _field(1, b"query") + _field(1, b"columns") + _field(2, b"products") + _field(4, b"MatMulInteger")
    inputs = _field(11, tensor(b"query", _UINT8)) + _field(11, tensor(b"columns", _INT8))
    graph = _field(1, node) + _field(2, b"search") + inputs + _field(12, tensor(b"products", _INT32))
    format_version, operator_set = _field(1, 8), _field(8, _field(2, 13))
    return runtime.new_session(format_version + _field(7, graph) + operator_set, threads=1)


def _field(number: int, value: int | bytes) -> bytes:
    """A Protocol Buffers field, for a value or a length under 128."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value
