"""An emulated TPU: matmul operands are rounded to bfloat16, and summed in float32."""

from crossplace.kernels.budget.economies import BFLOAT16
from crossplace.kernels.evaluate import Arithmetic
from crossplace.workers.formula_place import EmulatedPlace, Mode
from crossplace.workers.place import Place

MODES = ""


def open_place(mode: str) -> Place:
    return EmulatedPlace("TPU", {"bfloat16": Mode(Arithmetic(operands=BFLOAT16.round), "bfloat16")}, mode)
