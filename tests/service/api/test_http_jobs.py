import io
import json
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("database")

CORE = sorted((Path(__file__).parents[2] / "jobs" / "core").glob("*.json"))


@pytest.mark.parametrize("path", CORE, ids=lambda path: path.stem)
def test_core_job_gets_its_labelled_verdict(service, path):
    job = json.loads(path.read_text())
    labels = job["labels"]
    response = service.http.post("/v1/jobs?wait=200", content=path.read_bytes())
    if labels["expect"] == "refused":
        assert response.status_code == 422
        assert labels["says"] in response.text.lower()
        return
    assert response.status_code == 200, response.text
    report = response.json()
    assert report["verdict"] in labels["expect"].split()
    judged = {(r["place"], r["tensor"]) for r in report["results"] if r["verdict"] != "skipped"}
    assert set(labels.get("judged", "").split()) <= {place for place, _ in judged}
    assert {(place, name) for place, given in job.get("recorded", {}).items() for name in given} <= judged


def test_a_post_is_acknowledged_with_where_to_look(service):
    body = b'\xef\xbb\xbf{\r\n"op": "TANH", "dtype": "Float32", "places": ["cpu"]}\r\n'
    headers = {"Content-Type": "application/x-www-form-urlencoded"}  # what curl -d sends
    response = service.http.post("/v1/jobs", content=body, headers=headers)
    assert (response.status_code, response.json()["state"], response.json()["verdict"]) == (202, "queued", None)
    location = response.headers["Location"]
    report = service.http.get(f"{location}?wait=120").json()
    assert (report["state"], report["verdict"], report["op"]) == ("done", "pass", "tanh")
    assert service.http.get(f"{location}/request").content == body
    assert service.http.post(f"{location}/cancel").json() == report


def test_non_finite_numbers_are_strings(service):
    job_id = service.submit(op="tanh", order=0, inputs={"x": [1]}, recorded={"board": {"out": ["nan"]}}, places=["cpu"])
    report = json.loads(service.http.get(f"/v1/jobs/{job_id}?wait=120").text, parse_constant=pytest.fail)
    assert [r["worst"]["got"] for r in report["results"] if r["place"] == "board"] == ["nan"]


def test_tensors_are_served_as_npy(service):
    recorded = {"lab/board #1": {"out": [2.25, 9]}}
    job = service.check(op="square", dtype="bfloat16", inputs={"x": [1.5, -3]}, recorded=recorded, places=["cpu"])

    def tensor(path):
        return np.load(io.BytesIO(service.http.get(f"/v1/jobs/{job['id']}/tensors/{path}").content))

    assert tensor("cpu/out").dtype == np.float32
    for place in ("cpu", "reference", "lab%2Fboard%20%231"):
        assert tensor(f"{place}/out").tolist() == [2.25, 9]
    assert tensor("reference/x").tolist() == [1.5, -3]
    assert "x@grad" in service.http.get(f"/v1/jobs/{job['id']}/tensors").json()["cpu"]
    missing = service.http.get(f"/v1/jobs/{job['id']}/tensors/cpu/x@grd")
    assert missing.status_code == 404
    assert "cpu/x@grad" in missing.json()["message"]


@pytest.mark.parametrize("route", ["GET ", "POST /cancel", "GET /request", "GET /tensors", "GET /tensors/cpu/out"])
def test_an_unknown_job_is_404(service, route):
    method, _, tail = route.partition(" ")
    response = service.http.request(method, f"/v1/jobs/nothing{tail}")
    assert (response.status_code, response.json()["message"]) == (404, "no job has the id 'nothing'.")


def test_jobs_are_listed_by_filter(service):
    labels = {"suite": "listing"}
    tanh = service.check(op="tanh", places=["cpu"], labels=labels | {"commit": "a=1"})["id"]
    wrong = {"board": {"out": [5]}}
    square = service.check(op="square", inputs={"x": [2]}, recorded=wrong, places=["xpu"], labels=labels)["id"]

    def ids(query):
        return [job["id"] for job in service.http.get(f"/v1/jobs?label=suite=listing&{query}").json()["jobs"]]

    assert ids("") == [square, tanh]
    assert ids("op=TANH") == ids("place=CPU") == ids("verdict=PASS") == ids("label=commit=a=1") == [tanh]
    assert ids("place=board") == ids("verdict=fail") == ids("limit=1") == [square]
    assert ids("op=tanh&place=xpu") == ids("label=commit=b") == ids("place=' OR 1=1 --") == []


def test_places_ops_and_health(service):
    places = {place["name"]: place for place in service.http.get("/v1/places").json()}
    assert (places["cpu"]["available"], places["cpu"]["emulated"], places["xpu"]["emulated"]) == (True, False, True)
    assert places["cuda"]["available"] or places["cuda"]["reason"]
    assert {"tanh", "matmul"} <= {op["name"] for op in service.http.get("/v1/ops").json()}
    assert service.http.get("/healthz").json() == {"status": "ok"}
    assert service.url.startswith("http://127.0.0.1:")
