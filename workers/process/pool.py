"""All the places of one machine."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, Self

from crossplace.kernels.case import Case
from crossplace.kernels.catalogue import Catalogue, Provider, ops_of_file
from crossplace.kernels.declare import Op
from crossplace.kernels.errors import Refused, within
from crossplace.kernels.graph import Array
from crossplace.kernels.opaque_ops import Probe, opaque_op
from crossplace.workers.place import Outcome, PlaceDescription, RunOptions
from crossplace.workers.process.supervisor import Supervisor
from crossplace.workers.registry import DEFAULT_PLACES, PlaceSpec, built_in_names, parse_place


class Places(Protocol):
    """A set of places that runs cases, on one machine or across a lab."""

    catalogue: Catalogue

    @property
    def defaults(self) -> list[str]: ...

    @property
    def names(self) -> list[str]: ...

    def describe(self, name: str) -> PlaceDescription: ...

    def submit(self, name: str, cases: Sequence[Case], options: RunOptions) -> Future[list[Outcome]]:
        """Run cases in order, in one process, up to the first that has an error, which is an outcome too."""


class Pool:
    """`places` are `--place` arguments. Each place starts when it is first used, and stays warm.

    Its `catalogue` has the built-in ops, those of `formulas` and those that its kernel files declare.
    """

    def __init__(
        self,
        places: Sequence[str] = (),
        *,
        time_limit: float = 120.0,
        memory_limit: int | None = None,
        formulas: Sequence[Provider] = (),
    ) -> None:
        self.time_limit, self._memory_limit = time_limit, memory_limit
        self._specs: dict[str, PlaceSpec] = {}
        self._supervisors: dict[str, Supervisor] = {}
        self._probes: dict[str, Probe] = {}
        self._lock = threading.Lock()
        for argument in places:
            with within("--place"):
                spec = parse_place(argument)
            if self._specs.setdefault(spec.name, spec) != spec:
                what, fix = ("interpreters", "put NAME= before one") if spec.python else ("files", "rename one")
                raise Refused("--place", f"two {what} would both be the place {spec.name!r}: {fix}")
        self.catalogue = Catalogue([*formulas, self._custom_ops])

    @property
    def given(self) -> list[str]:
        return list(self._specs)

    @property
    def defaults(self) -> list[str]:
        return list(dict.fromkeys([*DEFAULT_PLACES, *self.given]))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.defaults, *built_in_names()]))

    def describe(self, name: str) -> PlaceDescription:
        return self._supervisor(name).describe()

    def submit(self, name: str, cases: Sequence[Case], options: RunOptions) -> Future[list[Outcome]]:
        return self._supervisor(name).submit(cases, options)

    def glance(self, name: str) -> PlaceDescription:
        """Describe a place for a listing, without starting a framework that has not run yet."""
        return self._supervisor(name).glance()

    def argument_of(self, name: str) -> str | None:
        """The `--place` argument of a place that its name alone does not reach."""
        spec = self._specs.get(name, PlaceSpec(name))
        return f"{name}={spec.path or spec.built_in}@{spec.python}" if spec.python else spec.path

    def path_of(self, name: str) -> str | None:
        """Give the kernel file behind a place."""
        return self._specs[name].path if name in self._specs else None

    def _custom_ops(self) -> Iterator[Op]:
        """Give the ops of the kernel files as they are now. A file is loaded here only if it declares a formula."""
        for name in self.given:
            if path := self.path_of(name):
                description = self.describe(name)
                if description.formulas:
                    yield from ops_of_file(path, description.ran["sha256"]).values()
                for signature in description.opaque:
                    yield opaque_op(signature, self._prober(name))

    def _prober(self, name: str) -> Probe:
        def probe(case: Case) -> Array:
            (outcome,) = self.submit(name, [case], RunOptions(restart_on_error=False)).result()
            if outcome.ending == "exception" and (why := outcome.errors.get(0) or outcome.skipped.get(0)):
                raise Refused("inputs", f"{name} does not take these shapes: {why}")
            return outcome.tensors.get("out")

        return self._probes.setdefault(name, probe)

    def _supervisor(self, name: str) -> Supervisor:
        with self._lock:
            if name not in self._supervisors:
                spec = self._specs.get(name, PlaceSpec(name))
                self._supervisors[name] = Supervisor(spec, self.time_limit, self._memory_limit)
            return self._supervisors[name]

    def close(self) -> None:
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(Supervisor.close, list(self._supervisors.values())))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
