import io
import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from crossplace.kernels.errors import Refused
from crossplace.service.schemas.listings import RunFilter
from crossplace.service.schemas.report import Report, Result, Worst
from crossplace.service.schemas.sweep import SweepReport
from crossplace.service.store.pruning import prune
from crossplace.service.store.store import Store
from crossplace.service.store.tables import metadata


def queue(store, job_id, **labels):
    report = Report(id=job_id, state="queued", op="tanh", dtype="float32", order=1, labels=labels)
    store.runs.add(report, b"{}", ["cpu"])
    return report


def done(report, verdict, **figures):
    result = Result(place="cpu", order=0, tensor="out", verdict=verdict, **figures)
    return report.model_copy(update={"state": "done", "verdict": verdict, "results": [result]})


def test_the_migrations_make_the_tables_that_the_code_uses(store, database):
    with store.engine.connect() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []
        assert db.dialect.name == database
        assert database != "sqlite" or db.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_the_first_ending_stands(store):
    job = queue(store, "a", commit="1")
    store.jobs.finish(done(job, "pass"), {"cpu": {"out": np.ones(2)}}, {})
    store.jobs.finish(done(job, "fail"), {"cpu": {"out": np.zeros(2)}}, {})
    store.runs.cancel("a")
    store.runs.put_back("a")
    assert store.runs.start("a") is None
    assert store.jobs.report("a") == done(job, "pass")
    assert np.load(store.jobs.tensor_files("a")["cpu", "out"].path).tolist() == [1, 1]


def test_small_tensors_share_a_file_and_each_comes_back(store):
    arrays = {"a": np.arange(5), "large": np.arange(9000.0), "b": np.float32([[1.5]]), "again": np.arange(5)}
    store.jobs.finish(done(queue(store, "a"), "pass"), {"cpu": arrays}, {})
    stored = {name: tensor for (_, name), tensor in store.jobs.tensor_files("a").items()}
    for name, array in arrays.items():
        np.testing.assert_array_equal(np.load(io.BytesIO(stored[name].read())), array, strict=True)
    assert (len(list(store.blobs.files())), stored["again"]) == (2, stored["a"])


def test_a_key_is_taken_once_for_each_kind(store):
    def add(number):
        report = Report(id=str(number), state="queued", op="tanh", dtype="float32", order=1)
        return store.runs.add(report, b"{}", [], "key")

    with ThreadPoolExecutor(8) as threads:
        added = list(threads.map(add, range(8)))
    assert (added.count(True), store.runs.with_key("job", "key")) == (1, str(added.index(True)))
    assert store.runs.add(SweepReport(id="sweep", state="queued"), b"{}", [], "key")


def test_pruning_spares_failures_and_recent_jobs_longest_and_every_verdict(store):
    verdicts = {"old failure": "fail", "old": "pass", "shares": "pass", "middle": "warn", "new": "pass"}
    for value, (job_id, verdict) in enumerate(verdicts.items()):
        array = np.full(1000, 2 if job_id == "new" else value)  # "shares" and "new" have one file
        store.jobs.finish(done(queue(store, job_id), verdict), {"cpu": {"out": array}}, {})
    size = store.jobs.tensor_files("old")["cpu", "out"].size
    stray, young = (store.blobs.path(store.blobs.put(np.full(1000, value)).digest) for value in (8.0, 9.0))
    os.utime(stray, (0, 0))

    def kept():
        return [job_id for job_id in verdicts if store.jobs.tensor_files(job_id)["cpu", "out"].path.exists()]

    assert prune(store, 0, dry_run=True) == (5, 5 * size, size)
    assert (prune(store, 5 * size).files, stray.exists(), kept()) == (1, False, list(verdicts))
    assert (prune(store, 3 * size).files, kept()) == (2, ["old failure", "shares", "new"])
    assert (prune(store, 2 * size).files, kept()) == (1, ["old failure"])
    assert (prune(store, 0).files, kept(), young.exists()) == (1, [], True)
    assert {job_id: store.jobs.report(job_id).verdict for job_id in verdicts} == verdicts


def test_non_finite_figures_come_back(store):
    worst = Worst(index=[0], got=-math.inf, want=2**62 + 1, budget=0)
    store.jobs.finish(
        done(queue(store, "a"), "fail", budget_ratio=math.inf, max_relative_error=math.nan, worst=worst), {}, {}
    )
    (result,) = store.jobs.report("a").results
    assert (result.budget_ratio, result.worst) == (math.inf, worst)
    assert math.isnan(result.max_relative_error)


def test_equal_tensors_are_kept_once_beside_the_database(store, tmp_path):
    array = np.arange(6.0).reshape(2, 3)
    store.jobs.finish(
        done(queue(store, "a"), "pass"), {"cpu": {"out": array}, "xpu": {"out": np.asfortranarray(array)}}, {}
    )
    (file,) = [path for path in (tmp_path / "100% new" / "jobs-data").rglob("*") if path.is_file()]
    assert np.load(io.BytesIO(file.read_bytes())).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_new_jobs_do_not_shift_the_pages(store):
    for job_id in "abcd":
        queue(store, job_id, suite="x")
    first = store.jobs.page(RunFilter(limit=2, place="cpu", label=["suite=x"]))
    queue(store, "e", suite="x")
    second = store.jobs.page(RunFilter(limit=2, place="cpu", label=["suite"], cursor=first.next_cursor))
    assert [job.id for job in first.jobs + second.jobs] == list("dcba")
    assert second.next_cursor is None


def test_many_writers_at_once(store):
    def live(number):
        job = queue(store, str(number))
        store.runs.start(job.id)
        store.jobs.finish(done(job, "pass"), {"cpu": {"out": np.ones(3)}}, {})

    with ThreadPoolExecutor(32) as threads:
        list(threads.map(live, range(96)))
    assert len(store.jobs.page(RunFilter(verdict="pass", limit=500)).jobs) == 96


@pytest.mark.parametrize(
    ("location", "says"), [("sqlite://", "name a file"), ("nosuch://x", "nosuch"), ("notes.txt", "not a database")]
)
def test_a_bad_database_is_refused(tmp_path, monkeypatch, location, says):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("These are not tables. " * 20)
    with pytest.raises(Refused, match=says):
        Store(location)
