import json
import re

import pytest

from crossplace import Client, Refused, ServiceError

JOB = {"op": "tanh", "places": ["cpu"]}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize(
    ("headers", "reads", "posts"),
    [
        ({}, True, True),
        ({"Host": "LOCALHOST:9000", "Origin": "http://localhost:9000", "Sec-Fetch-Site": "same-origin"}, True, True),
        ({"Host": "[::1]:8000"}, True, True),
        ({"Host": "rebound.example"}, False, False),
        ({"Host": "[", "Accept": "text/html"}, False, False),
        ({"Host": "127.0.0.1.example:8000", "Origin": "http://127.0.0.1.example:8000"}, False, False),
        ({"Origin": "https://elsewhere.example"}, False, False),
        ({"Origin": "http://127.0.0.1:1"}, False, False),
        ({"Origin": "null"}, False, False),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, False, False),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, True, False),
    ],
)
def test_on_loopback_programs_and_our_own_pages_are_let_in(service, headers, reads, posts):
    for path in ("/v1/jobs", "/jobs"):
        assert service.http.get(path, headers=headers).status_code == (200 if reads else 403)
    for path, status in [("/v1/jobs", 202), ("/jobs/nothing/again", 404)]:
        assert service.http.post(path, json=JOB, headers=headers).status_code == (status if posts else 403)


def test_every_route_needs_a_token_and_every_post_a_write_token(guarded):
    reader, writer = (bearer(guarded.tokens[scope]) for scope in ("read", "write"))
    paths = guarded.http.get("/openapi.json", headers=reader).json()["paths"]
    routes = [(method.upper(), re.sub(r"{\w+}", "x", path)) for path, methods in paths.items() for method in methods]
    routes += [("GET", page) for page in ("/", "/jobs", "/docs", "/openapi.json")] + [("POST", "/quick-sweep")]
    for method, path in routes:
        for stranger in ({}, bearer("cxp_guessed"), {"Cookie": "crossplace_token=cxp_guessed"}):
            status = guarded.http.request(method, path, headers=stranger).status_code
            assert status == (200 if path == "/healthz" else 401), path
        if method == "POST":
            assert guarded.http.post(path, headers=reader).status_code == 403, path
    assert guarded.http.post("/v1/jobs", json=JOB, headers=writer | {"Host": "lab.example"}).status_code == 202
    assert "worker token" in guarded.http.put("/lab/hosts/mine", headers=writer).json()["message"]


def test_a_signed_in_browser_is_not_led_elsewhere_nor_used_from_elsewhere(guarded):
    for then, goes in [("/jobs?op=tanh", "/jobs?op=tanh"), ("//elsewhere.example", "/"), ("/\\elsewhere.example", "/")]:
        answer = guarded.http.post("/sign-in", data={"token": guarded.tokens["write"], "then": then})
        assert answer.headers["Location"] == goes
    try:
        assert guarded.http.post("/v1/jobs", json=JOB).status_code == 202
        assert guarded.http.post("/v1/jobs", json=JOB, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    finally:
        guarded.http.cookies.clear()


def test_a_token_is_made_used_and_revoked_while_the_service_runs(guarded, crossplace):
    db = ["--db", guarded.db]
    token = crossplace("token", "create", "nightly", *db).stdout.strip()
    check = ["check", "--op", "tanh", "--place", "cpu", "--server", guarded.url]
    assert crossplace(*check, "--token", token).returncode == 0
    assert crossplace("places", "--server", guarded.url, CROSSPLACE_TOKEN=token).returncode == 0
    assert re.search(r"nightly +write", listed := crossplace("token", "list", *db).stdout)
    kept = b"".join(file.read_bytes() for file in guarded.folder.glob("crossplace.db*"))
    assert b"nightly" in kept
    assert token.encode() not in kept + (listed + guarded.log.read_text()).encode()

    assert crossplace("token", "revoke", "nightly", *db).returncode == 0
    with Client(guarded.url, token=token) as client, pytest.raises(ServiceError, match="revoked"):
        client.ops()


def test_a_mangled_token_is_refused_without_being_quoted():
    with pytest.raises(Refused) as refusal:
        Client(token="cxp_first\nsecond")
    assert "cxp_first" not in str(refusal.value)


def test_with_no_token_made_the_service_will_not_listen_beyond_loopback(crossplace):
    done = crossplace("serve", "--host", "0.0.0.0", "--port", "0")
    assert done.returncode == 2
    assert "crossplace token create" in done.stderr


def test_each_line_of_the_log_is_json_that_names_the_token_and_keeps_text_as_text(guarded):
    with Client(guarded.url, token=guarded.tokens["write"]) as client:
        job = client.check(JOB)
    guarded.http.get('/v1/jobs/a%0A{"event": "forged"}')
    guarded.logged("forged")
    events = [json.loads(line) for line in guarded.log.read_text().splitlines()]
    assert {"event": "ended", "id": job.id, "verdict": "pass"}.items() <= next(
        event for event in events if event.get("id") == job.id
    ).items()
    assert {event.get("token") for event in events if event.get("status") == 202} >= {"a-write-token"}
    assert "forged" not in [event["event"] for event in events]
