"""A module's Jacobian as an operator: `J v`, `J^T a` and `J J2^T`."""

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.data import Data, gather, join_rows
from eigensieve.kernel.function import Readout
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, count_rows, row_slices, take_rows
from eigensieve.kernel.tangent import tangent_kernel

__all__ = [
    "Data",
    "Inputs",
    "Jacobian",
    "Linearization",
    "Readout",
    "Tangent",
    "Weights",
    "count_rows",
    "gather",
    "join_rows",
    "row_slices",
    "take_rows",
    "tangent_kernel",
]
