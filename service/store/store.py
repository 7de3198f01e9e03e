"""The store's parts, on one database."""

from __future__ import annotations

from pathlib import Path

from crossplace.kernels.errors import Refused
from crossplace.service.store.blobs import Blobs
from crossplace.service.store.cells import CellStore
from crossplace.service.store.database import default_data_folder, open_database
from crossplace.service.store.jobs import JobStore
from crossplace.service.store.runs import RunStore
from crossplace.service.store.sweeps import SweepStore


class Store:
    def __init__(self, database: str, data_folder: Path | None = None) -> None:
        self.engine = open_database(database)
        try:
            blobs = Blobs((data_folder or default_data_folder(self.engine.url)) / "tensors")
        except OSError as error:
            raise Refused("--data", f"cannot keep tensors in {error.filename}: {error.strerror}.") from None
        self.runs = RunStore(self.engine)
        self.jobs = JobStore(self.engine, blobs)
        self.sweeps = SweepStore(self.engine)
        self.cells = CellStore(self.engine)

    def close(self) -> None:
        self.engine.dispose()
