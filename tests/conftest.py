"""Checking jobs in this process. A device host runs tests/gpu, so nothing here may need a web library."""

import base64
import io
import textwrap
from contextlib import ExitStack

import numpy as np
import pytest

from crossplace.service import pipeline
from crossplace.service.admission import admit
from crossplace.service.limits import Limits
from crossplace.service.parsing import parse_job
from crossplace.workers.pool import Pool


def as_json(value):
    if isinstance(value, dict):
        return {key: as_json(part) for key, part in value.items()}
    if not isinstance(value, np.ndarray | np.generic):
        return value
    file = io.BytesIO()
    np.save(file, value)
    return {"npy": base64.b64encode(file.getvalue()).decode()}


class Checker:
    """Call it with a job's fields. NumPy arrays may stand for tensors."""

    def __init__(self, pool):
        self.pool = pool

    def __call__(self, **job):
        if self.pool.given:
            job.setdefault("places", self.pool.given)
        return pipeline.check(admit(parse_job(as_json(job)), Limits(), self.pool.names), self.pool)

    def results(self, **job):
        """By tensor, of the job's first recorded place, or else its first place."""
        results = self(**job).results
        place = next(iter(job.get("recorded", [])), results[0].place)
        return {result.tensor: result for result in results if result.place == place}

    def verdicts(self, **job):
        return {name: result.verdict for name, result in self.results(**job).items()}

    def recorded(self, tensors, **job):
        return self.results(recorded={"board": tensors}, places=[], **job)


@pytest.fixture(scope="session")
def check():
    with Pool() as pool:
        yield Checker(pool)


@pytest.fixture(scope="module")
def check_on(tmp_path_factory):
    """A checker for one `--place`. With `source`, that kernel file is written first."""
    with ExitStack() as stack:

        def open_place(place, source=None, **options):
            if source is not None:
                place = tmp_path_factory.mktemp("kernels") / place
                place.write_text(textwrap.dedent(source), encoding="utf-8")
            return Checker(stack.enter_context(Pool([str(place)], **options)))

        yield open_place


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels_stay_out_of_the_home_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
