"""The settings that a kernel takes, learnt from the cases that it declined. Many take one filter size, or one axis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from crossplace.kernels.choices import Key
from crossplace.kernels.generate.case_spec import TracedCase

_LARGEST_WINDOW = 64  # A size that can go no higher, such as a filter's, says what is computed, as an attribute does.
_NEARLY_ALL = 0.9


class Attempt(NamedTuple):
    settings: frozenset[tuple[Key, Any]]
    taken: bool

    @staticmethod
    def of(traced_case: TracedCase, taken: bool) -> Attempt:
        """The sizes, values and layouts of the data are no settings: a kernel that declines those is not tested."""
        settings = (
            (key, traced_case.spec.decisions[key])
            for key, choice in traced_case.choices.items()
            if choice.kind == "attr" or (choice.kind == "size" and choice.options[-1] <= _LARGEST_WINDOW)
        )
        return Attempt(frozenset(settings), taken)


def supported_settings(attempts: Sequence[Attempt]) -> dict[Key, Any]:
    """If half or more were declined, give the few settings under which nearly all were taken, if there are any."""
    found: dict[Key, Any] = {}
    if 2 * sum(attempt.taken for attempt in attempts) > len(attempts):
        return found
    while sum(attempt.taken for attempt in attempts) < _NEARLY_ALL * len(attempts):
        tried = Counter(setting for attempt in attempts for setting in attempt.settings)
        taken = Counter(setting for attempt in attempts if attempt.taken for setting in attempt.settings)
        narrower = sorted((setting for setting in taken if tried[setting] < len(attempts)), key=repr)
        if not narrower:
            return {}
        # The best keeps many of the cases that were taken, and few others.
        key, value = best = max(narrower, key=lambda setting: taken[setting] ** 2 / tried[setting])
        found[key], attempts = value, [attempt for attempt in attempts if best in attempt.settings]
    return found
