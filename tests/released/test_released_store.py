"""A store that the first release wrote opens whole."""

import hashlib
import io
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import unquote

import pytest
import surface
from first_release import V1, copy_of, losses, released
from processes import Service

from crossplace import Client
from crossplace.service.config import Limits
from crossplace.service.lab.roster import Roster
from crossplace.service.store.store import Store

IDS, ANSWERS, TENSORS = released("ids"), released("answers"), released("tensors")
JOBS = [job["id"] for job in ANSWERS["/v1/jobs"]["jobs"]]


def serve(folder):
    copy_of("store", folder)
    flags = ["--db", "released.db", "--place", V1 / "files" / "kernels" / "board.py", "--require-token"]
    return closing(Service(folder, *flags, token=IDS["token"]))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Tests must add nothing to it, because its lists are compared."""
    with serve(tmp_path_factory.mktemp("store")) as running:
        yield running


@pytest.fixture(scope="module")
def busy_service(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("store")) as running:
        yield running


def get(service, path):
    response = service.http.get(path)
    assert response.status_code == 200, (path, response.text)
    return response


def test_every_answer_keeps_its_fields_and_values(service):
    lost = []
    for path, old in ANSWERS.items():
        new = get(service, path).json()
        if path.partition("?")[0] == "/v1/jobs":  # The unfinished job was posted after the answers were kept.
            new["jobs"] = [job for job in new["jobs"] if job["id"] != IDS["unfinished"]]
        lost += losses(old, new, path)
    assert lost == []


def test_tensors_keep_their_bytes(service):
    assert {path: hashlib.sha256(get(service, path).content).hexdigest() for path in TENSORS} == TENSORS


def test_a_jobs_archive_holds_all_its_tensors(service):
    found = {}
    for home in {path.partition("/tensors/")[0] for path in TENSORS}:
        with zipfile.ZipFile(io.BytesIO(get(service, f"{home}/tensors.npz").content)) as archive:
            for name in archive.namelist():
                path = f"{home}/tensors/{unquote(name.removesuffix('.npy'))}"
                found[path] = hashlib.sha256(archive.read(name)).hexdigest()
    assert found == TENSORS


def test_the_client_reads_every_run(service):
    with Client(service.url, token=IDS["token"]) as client:
        reports = {f"/v1/jobs/{id}": client.report(id) for id in JOBS}
        reports |= {f"/v1/sweeps/{id}": client.sweep_report(id) for id in IDS["sweeps"].values()}
    for path, report in reports.items():
        assert losses(ANSWERS[path], report.model_dump(mode="json"), path) == []


def test_the_pages_show_what_was_stored(service):
    old, new = IDS["sweeps"]["old"], IDS["sweeps"]["new"]
    pages = {
        "/": "board",
        "/?label=commit=old&place=board&dtype=float32&order=0&verdict=fail": "tanh",
        "/history?op=tanh&place=board": old,
        "/compare?before=commit=old&after=commit=new": "tanh",
        "/jobs": IDS["jobs"]["warns"],
        "/sweeps": new,
        "/places": "board",
        "/new?op=tanh": "tanh",
        "/new-sweep": "board",
        f"/sweeps/{old}": ANSWERS[f"/v1/sweeps/{old}"]["findings"][0]["job_id"],
        f"/sweeps/{new}": "Nightly",
    }
    for id in JOBS:
        report = ANSWERS[f"/v1/jobs/{id}"]
        pages[f"/jobs/{id}"] = report["verdict"] or report["state"]
        pages |= {f"/jobs/{id}?place={r['place']}&tensor={r['tensor']}": r["tensor"] for r in report["results"]}
    assert [path for path, text in pages.items() if text not in get(service, path).text] == []


@pytest.mark.parametrize("name", IDS["jobs"])
def test_a_stored_job_gives_a_pytest_file(service, name):
    source = get(service, f"/v1/jobs/{IDS['jobs'][name]}/pytest").text
    assert any(word.startswith("test_") for word in compile(source, name, "exec").co_names)


def test_an_idempotency_key_still_names_its_job(service):
    id = IDS["jobs"]["passes"]
    body = get(service, f"/v1/jobs/{id}/request").content
    assert service.http.post("/v1/jobs", content=body, headers={"Idempotency-Key": "passes"}).json()["id"] == id


def test_an_unfinished_job_resumes(service):
    assert service.report(IDS["unfinished"])["verdict"] == "pass"


@pytest.mark.parametrize("id", [id for id in JOBS if id != IDS["cancelled"]])
def test_a_stored_job_runs_again_to_the_same_verdicts(busy_service, id):
    old, new = ANSWERS[f"/v1/jobs/{id}"], busy_service.check(**ANSWERS[f"/v1/jobs/{id}/request"])
    assert new["verdict"] == old["verdict"]
    assert losses(surface.verdicts(old), surface.verdicts(new)) == []


def test_a_seed_gives_the_same_inputs(busy_service):
    old = IDS["jobs"]["passes"]
    new = busy_service.check(**ANSWERS[f"/v1/jobs/{old}/request"])["id"]
    for name in ("x", "out@cot", "x@grad@cot"):
        content = get(busy_service, f"/v1/jobs/{new}/tensors/reference/{name}").content
        assert hashlib.sha256(content).hexdigest() == TENSORS[f"/v1/jobs/{old}/tensors/reference/{name}"]


def test_a_new_sweep_compares_with_a_stored_one(busy_service):
    new = busy_service.sweep(**ANSWERS[f"/v1/sweeps/{IDS['sweeps']['old']}/request"] | {"labels": {}})
    changes = get(busy_service, f"/v1/compare?before={IDS['sweeps']['new']}&after={new['id']}").json()
    assert [(change["op"], change["place"]) for change in changes["newly_failing"]] == [("tanh", "board")]


def test_the_places_that_workers_announced_are_still_known(tmp_path):
    file = copy_of("store", tmp_path) / "released.db"
    # A place is forgotten a day after it was last heard of.
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE announced SET seen_at = ?", [f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}"])
    with closing(Store(str(file))) as store:
        offers = Roster(store.announced, Limits()).offers
    assert offers.keys() == {"xpu", "rig"}
    assert (offers["xpu"].about.relaxation, offers["rig"].about.failed_to_start) == ("int16", True)
    for name, old in released("announced").items():
        del old["about"]["economy"], old["about"]["broken"]
        assert losses(old, offers[name].model_dump(mode="json")) == []
