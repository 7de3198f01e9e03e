"""NumPy, as a careful kernel would compute."""

from crossplace.workers.formula_place import FormulaPlace
from crossplace.workers.place import Place

MODES = ""


def open_place(mode: str) -> Place:
    return FormulaPlace()
