"""Emulated 64-bit fixed point, as in secure multi-party computation: every step truncates to 16 or 32 fraction bits."""

import numpy as np

from crossplace.kernels.budget.relaxations import fixed_point
from crossplace.kernels.case import Case
from crossplace.workers.place import Outcome, Place
from crossplace.workers.places._emulated import EmulatedPlace, Mode

_MODES = {str(bits): Mode(fixed_point(bits), f"fixed{bits}") for bits in (16, 32)}
MODES = "|".join(_MODES)


class FixedPlace(EmulatedPlace):
    def run(self, case: Case) -> Outcome:
        outcome, whole_bits = super().run(case), 63 - int(self.ran["mode"])
        for values in (*case.arrays().values(), *outcome.tensors.values()):
            if values.dtype.kind != "i" and not (np.abs(values.astype(np.float64)) < 2.0**whole_bits).all():
                raise NotImplementedError(f"fixed point holds no NaN, infinity or value beyond 2^{whole_bits}")
        return outcome


def open_place(mode: str) -> Place:
    return FixedPlace("64-bit fixed point", _MODES, mode, float64=True)
