"""All the places of one machine."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, Self

from crossplace.kernels.case import Case
from crossplace.kernels.errors import Refused, within
from crossplace.workers.addresses import DEFAULT_PLACES, Address, address_of, built_in_names
from crossplace.workers.place import Description, Outcome
from crossplace.workers.supervisor import Supervisor


class Places(Protocol):
    """Wherever cases are run."""

    @property
    def defaults(self) -> list[str]: ...

    @property
    def names(self) -> list[str]: ...

    def describe(self, name: str) -> Description: ...

    def submit(self, name: str, case: Case) -> Future[Outcome]: ...


class Pool:
    """`places` are `--place` arguments. Each place starts when it is first used, and stays warm."""

    def __init__(self, places: Sequence[str] = (), *, time_limit: float = 120.0) -> None:
        self.time_limit = time_limit
        self._addresses: dict[str, Address] = {}
        self._supervisors: dict[str, Supervisor] = {}
        self._lock = threading.Lock()
        for argument in places:
            with within("--place"):
                address = address_of(argument)
            if self._addresses.setdefault(address.name, address) != address:
                raise Refused("--place", f"two files would both be the place {address.name!r}: rename one")

    @property
    def given(self) -> list[str]:
        return list(self._addresses)

    @property
    def defaults(self) -> list[str]:
        return list(dict.fromkeys([*DEFAULT_PLACES, *self.given]))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.defaults, *built_in_names()]))

    def describe(self, name: str) -> Description:
        return self._supervisor(name).describe()

    def submit(self, name: str, case: Case) -> Future[Outcome]:
        """The future never holds a place's failure as an exception: that is an outcome too."""
        return self._supervisor(name).submit(case)

    def _supervisor(self, name: str) -> Supervisor:
        with self._lock:
            if name not in self._supervisors:
                self._supervisors[name] = Supervisor(self._addresses.get(name, Address(name)), self.time_limit)
            return self._supervisors[name]

    def close(self) -> None:
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(Supervisor.close, list(self._supervisors.values())))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
