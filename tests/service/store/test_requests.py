"""The large parts of a request are stored once, and pruned like any tensor."""

import base64
import io
import json
from contextlib import closing

import numpy as np
import pytest

from crossplace.service.schemas.report import Report
from crossplace.service.store.pruning import prune
from crossplace.service.store.store import Store

X = np.random.default_rng(0).uniform(size=2**18).astype(np.float32)


def npy():
    np.save(file := io.BytesIO(), X)
    return {"npy": base64.b64encode(file.getvalue()).decode()}


def size_of(folder, pattern):
    return sum(file.stat().st_size for file in folder.rglob(pattern))


def test_the_same_npy_posted_again_takes_no_more_room(start_service, crossplace, tmp_path):
    service = start_service()
    bodies = [
        json.dumps({"op": "relu", "order": 0, "places": ["cpu"], "name": str(n), "inputs": {"x": npy()}})
        for n in range(4)
    ]

    def post(n):
        return service.http.post("/v1/jobs?wait=120", content=bodies[n], headers={"Idempotency-Key": str(n)}).json()

    first, once = post(0), size_of(tmp_path, "*.npy")
    assert [post(n)["verdict"] for n in range(1, 4)] == ["pass"] * 3
    assert size_of(tmp_path, "*.npy") == once
    assert service.http.get(f"/v1/jobs/{first['id']}/request").text == bodies[0]

    assert crossplace("prune", "--max-size", "0").returncode == 0
    gone = service.http.get(f"/v1/jobs/{first['id']}/request")
    assert gone.status_code == 404 and "pruned" in gone.text
    assert post(0) == first and service.http.get(f"/jobs/{first['id']}").status_code == 200
    service.close()
    assert size_of(tmp_path, "*.npy") == 0 and size_of(tmp_path, "*.db") < X.nbytes


@pytest.mark.parametrize("tensor", [npy(), X[:9000].tolist(), {"npy": npy()["npy"][:-3]}], ids=["npy", "list", "cut"])
def test_a_queued_job_keeps_its_request_whole_through_a_prune(request, database, tmp_path, tensor):
    db = request.getfixturevalue("postgres").new_database() if database == "postgresql" else str(tmp_path / "jobs.db")
    body = json.dumps({"inputs": {"x": tensor, "y": [1], "z": tensor}}).encode()
    with closing(Store(db, tmp_path / "data")) as store:
        store.runs.add(Report(id="a", state="queued", op="tanh", dtype="float32", order=1), body, [])
        assert prune(store, 0).files == 0
        assert store.runs.start("a").body == body
        store.runs.cancel("a")
        assert prune(store, 0).kept == 0 and store.runs.request("a") is None
