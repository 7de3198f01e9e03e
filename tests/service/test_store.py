import io
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from crossplace.kernels.errors import Refused
from crossplace.service.listings import JobFilter
from crossplace.service.report import Report, Result, Worst
from crossplace.service.store.jobs import JobStore
from crossplace.service.store.tables import metadata


@pytest.fixture
def store(tmp_path):
    with closing(JobStore(str(tmp_path / "100% new" / "jobs.db"))) as store:
        yield store


def queue(store, job_id, **labels):
    report = Report(id=job_id, state="queued", op="tanh", dtype="float32", order=1, labels=labels)
    store.add(report, b"{}", ["cpu"])
    return report


def done(report, verdict, **figures):
    result = Result(place="cpu", order=0, tensor="out", verdict=verdict, **figures)
    return report.model_copy(update={"state": "done", "verdict": verdict, "results": [result]})


def test_the_migrations_make_the_tables_that_the_code_uses(store):
    with store.engine.connect() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []
        assert db.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_the_first_ending_stands(store):
    job = queue(store, "a", commit="1")
    store.finish(done(job, "pass"), {"cpu": {"out": np.ones(2)}})
    store.finish(done(job, "fail"), {"cpu": {"out": np.zeros(2)}})
    store.cancel("a")
    store.put_back("a")
    assert store.start("a") is None
    assert store.report("a") == done(job, "pass")
    assert np.load(store.tensor_files("a")["cpu", "out"]).tolist() == [1, 1]


def test_non_finite_figures_come_back(store):
    worst = Worst(index=[0], got=-math.inf, want=2**62 + 1, budget=0)
    store.finish(done(queue(store, "a"), "fail", budget_ratio=math.inf, max_relative_error=math.nan, worst=worst), {})
    (result,) = store.report("a").results
    assert (result.budget_ratio, result.worst) == (math.inf, worst)
    assert math.isnan(result.max_relative_error)


def test_equal_tensors_are_kept_once_beside_the_database(store, tmp_path):
    array = np.arange(6.0).reshape(2, 3)
    store.finish(done(queue(store, "a"), "pass"), {"cpu": {"out": array}, "xpu": {"out": np.asfortranarray(array)}})
    (file,) = [path for path in (tmp_path / "100% new" / "jobs-data").rglob("*") if path.is_file()]
    assert np.load(io.BytesIO(file.read_bytes())).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_new_jobs_do_not_shift_the_pages(store):
    for job_id in "abcd":
        queue(store, job_id, suite="x")
    first = store.page(JobFilter(limit=2, place="cpu", label=["suite=x"]))
    queue(store, "e", suite="x")
    second = store.page(JobFilter(limit=2, place="cpu", label=["suite"], cursor=first.next_cursor))
    assert [job.id for job in first.jobs + second.jobs] == list("dcba")
    assert second.next_cursor is None


def test_many_writers_at_once(store):
    def live(number):
        job = queue(store, str(number))
        store.start(job.id)
        store.finish(done(job, "pass"), {"cpu": {"out": np.ones(3)}})

    with ThreadPoolExecutor(32) as threads:
        list(threads.map(live, range(96)))
    assert len(store.page(JobFilter(verdict="pass", limit=500)).jobs) == 96


@pytest.mark.parametrize(
    ("location", "says"), [("sqlite://", "name a file"), ("nosuch://x", "nosuch"), ("notes.txt", "not a database")]
)
def test_a_bad_database_is_refused(tmp_path, monkeypatch, location, says):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("These are not tables. " * 20)
    with pytest.raises(Refused, match=says):
        JobStore(location)
