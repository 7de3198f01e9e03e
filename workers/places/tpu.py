"""An emulated TPU: matmul operands are rounded to bfloat16, and summed in float32."""

from crossplace.kernels.budget.relaxations import BFLOAT16
from crossplace.kernels.emulate import Arithmetic
from crossplace.workers.place import Place
from crossplace.workers.places._emulated import EmulatedPlace, Mode

MODES = ""


def open_place(mode: str) -> Place:
    return EmulatedPlace("TPU", {"bfloat16": Mode(Arithmetic(operands=BFLOAT16.round), "bfloat16")}, mode)
