"""NumPy, as a careful kernel would compute."""

from crossplace.workers.place import Place
from crossplace.workers.places._emulated import FormulaPlace

MODES = ""


def open_place(mode: str) -> Place:
    return FormulaPlace()
