import pytest

pytestmark = pytest.mark.usefixtures("database")


@pytest.mark.parametrize(
    ("body", "field", "says"),
    [
        (b"", "", "not JSON"),
        (b'{"op": "tanh",}', "", "line 1 column 15"),
        ('{"op": "tanh"}'.encode("utf-16"), "", "UTF-8"),
        (b'{"op": "\\ud800"}', "", "not JSON"),
        (b'["tanh"]', "", "a JSON object"),
        (b"[" * 100_000, "", "nesting"),
        (b'{"op": "tanh", "ordr": 2}', "ordr", "Did you mean 'order'?"),
        (b'{"op": "tanh", "order": 4}', "order", "3"),
        (b'{"op": "tanh", "dtype": "float6"}', "dtype", "float16"),
        (b'{"op": "tanh", "name": "a\\u0000"}', "name", "control characters"),
        (b'{"op": "tanh", "inputs": {"x": {"shap": [2]}}}', "inputs.x.shap", "Did you mean 'shape'?"),
        (b'{"op": "tanh", "inputs": {"x": {"shape": [2], "low": "a"}}}', "inputs.x.low", "valid number"),
        (b'{"op": "tanh", "inputs": {"x": {"file": "x.npy"}}}', "inputs.x.file", "`npy`"),
        (b'{"program": [{"op": "tanh", "in": ["x"], "outs": ["y"]}]}', "program.0.outs", "Did you mean 'out'?"),
        (b'{"op": "sigmod"}', "op", "sigmoid"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_a_bad_job_is_told_the_field_and_the_fix(service, body, field, says):
    response = service.http.post("/v1/jobs", content=body)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert says in response.json()["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_past_the_size_limit_is_refused(service, chunked):
    body = b'{"op": "tanh"}'.ljust(1_000_001)
    response = service.http.post("/v1/jobs", content=iter([body]) if chunked else body)
    assert response.status_code == 422
    assert "max_request_bytes" in response.json()["message"]


def test_a_request_cannot_load_a_kernel_file(service, tmp_path):
    kernel, ran = tmp_path / "kernel.py", tmp_path / "ran"
    kernel.write_text(f"open({str(ran)!r}, 'w')")
    response = service.http.post("/v1/jobs?wait=60", json={"op": "tanh", "places": [str(kernel)]})
    assert response.status_code == 422
    assert not ran.exists()


@pytest.mark.parametrize(
    ("path", "field", "says"),
    [
        ("/v1/jobs?verdit=fail", "verdit", "Did you mean 'verdict'?"),
        ("/v1/jobs?op=sigmod", "op", "sigmoid"),
        ("/v1/jobs?limit=0", "limit", "1"),
        (f"/v1/jobs?cursor={2**64}", "cursor", "less than"),
        ("/v1/jobs/x?wait=-1", "wait", "0"),
        ("/v1/jobs/x?wait=nan", "wait", "Input should be"),
    ],
)
def test_a_bad_parameter_is_named(service, path, field, says):
    response = service.http.get(path)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert says in response.json()["message"]
