"""Emulated NVIDIA tensor cores: matmul operands keep 10 fraction bits, rounded or, on some paths, truncated."""

from crossplace.kernels.budget.relaxations import TF32, TRUNCATE_TO_TF32
from crossplace.kernels.emulate import Arithmetic
from crossplace.workers.place import Place
from crossplace.workers.places._emulated import EmulatedPlace, Mode

_MODES = {
    "round": Mode(Arithmetic(operands=TF32.round), "tf32"),
    "truncate": Mode(Arithmetic(operands=TRUNCATE_TO_TF32), "tf32"),
}
MODES = "|".join(_MODES)


def open_place(mode: str) -> Place:
    return EmulatedPlace("NVIDIA tensor cores", _MODES, mode)
