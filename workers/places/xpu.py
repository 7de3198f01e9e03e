"""An emulated Kunlun XPU: float32 tensors, rounded matmul operands, sums in small tiles, no float64."""

from crossplace.kernels.budget.relaxations import INT16, INT31, TF32, XPU_TILE
from crossplace.kernels.emulate import Arithmetic
from crossplace.workers.place import Place
from crossplace.workers.places._emulated import EmulatedPlace, Mode

_MODES = {
    "int16": Mode(Arithmetic(XPU_TILE, INT16.round), "int16"),
    "tf32": Mode(Arithmetic(XPU_TILE, TF32.round), "tf32"),
    "int31": Mode(Arithmetic(XPU_TILE, INT31.round), "int31"),
    "float": Mode(Arithmetic(XPU_TILE), None),
}
MODES = "|".join(_MODES)


def open_place(mode: str) -> Place:
    return EmulatedPlace("Kunlun XPU", _MODES, mode)
