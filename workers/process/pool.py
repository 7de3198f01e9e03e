"""All the places of one machine."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Protocol, Self

from crossplace.kernels.case import Case
from crossplace.kernels.catalogue import Catalogue, Provider, ops_of_file
from crossplace.kernels.declare import Op
from crossplace.kernels.errors import Refused, within
from crossplace.kernels.graph import Array
from crossplace.kernels.opaque_ops import Probe, opaque_op
from crossplace.workers.errors import format_exception
from crossplace.workers.frameworks.environment import share_devices
from crossplace.workers.place import Outcome, PlaceDescription, RunOptions
from crossplace.workers.process.background import Background
from crossplace.workers.process.supervisor import Supervisor
from crossplace.workers.registry import DEFAULT_PLACES, PlaceSpec, built_in_names, parse_place
from crossplace.workers.system import check_system

log = logging.getLogger(__name__)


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

    Its `catalogue` has the built-in ops, those of `formulas` and those that its kernel files declare. Its
    `ready_catalogue` leaves out those of a file that is slow to start, until it has.
    """

    def __init__(
        self,
        places: Sequence[str] = (),
        *,
        time_limit: float = 120.0,
        memory_limit: int | None = None,
        formulas: Sequence[Provider] = (),
    ) -> None:
        check_system()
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
        self._background = Background()
        self.catalogue = Catalogue([*formulas, self._custom_ops])
        self.ready_catalogue = Catalogue([*formulas, self._ready_ops])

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
        return self._supervisor(name).describe().result()

    def recall(self, name: str) -> PlaceDescription:
        """Describe a place for no run, so one that failed to start is tried again only now and then."""
        return self._supervisor(name).describe(for_run=False).result()

    def start(self) -> list[PlaceDescription]:
        """Start the given places side by side, and describe them."""
        starting = [self._supervisor(name).describe(for_run=False) for name in self.given]
        return [future.result() for future in starting]

    def submit(self, name: str, cases: Sequence[Case], options: RunOptions) -> Future[list[Outcome]]:
        return self._supervisor(name).submit(cases, options)

    def glance(self, name: str) -> PlaceDescription:
        """Describe a place for a listing, without starting a framework that has not run yet."""
        return self._supervisor(name).unstarted() or self.recall(name)

    def glance_briefly(self, name: str) -> PlaceDescription:
        """As `glance`, but a given place that is slow to start is described as starting."""
        if name not in self._specs:
            return self.glance(name)
        found = self._background.begin(("description", name), partial(self.glance, name))()
        return found or PlaceDescription(name, False, "it is starting", starting=True)

    def argument_of(self, name: str) -> str | None:
        """The `--place` argument of a place that its name alone does not reach."""
        spec = self._specs.get(name, PlaceSpec(name))
        return f"{name}={spec.path or spec.built_in}@{spec.python}" if spec.python else spec.path

    def path_of(self, name: str) -> str | None:
        """Give the kernel file behind a place."""
        return self._specs[name].path if name in self._specs else None

    def _custom_ops(self) -> Iterator[Op]:
        for name in filter(self.path_of, self.given):
            yield from self._ops_of(name)

    def _ready_ops(self) -> Iterator[Op]:
        files = list(filter(self.path_of, self.given))
        for ops in [self._background.begin(("ops", name), partial(self._ops_of, name)) for name in files]:
            yield from ops() or ()

    def _ops_of(self, name: str) -> list[Op]:
        """Give the ops of a kernel file as it is now. It is loaded here only if it declares a formula."""
        description = self.recall(name)
        ops = [opaque_op(signature, self._prober(name)) for signature in description.opaque]
        if description.formulas and (path := self.path_of(name)):
            share_devices()
            try:
                ops += ops_of_file(path, description.digest).values()
            except (Exception, SystemExit) as error:  # it started in its own process, which may differ from this one
                log.warning("the formulas of %s cannot be loaded: %s", path, format_exception(error))
        return ops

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
