import subprocess
import sys
from pathlib import Path

import httpx
import ml_dtypes
import numpy as np
import pytest

from crossplace import Client, Refused, ServiceError


@pytest.fixture
def client(service):
    with Client(service.url) as client:
        yield client


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_arrays_go_out_and_come_back(client, dtype):
    x = np.array([[1, 2, 3], [4, 5, 6]], dtype)
    report = client.check(
        {"op": "multiply", "dtype": x.dtype.name, "order": np.int64(0), "places": ["cpu"]},
        inputs={"x": x.T, "y": {"data": x.T, "layout": "transposed"}},
        recorded={"right?": {"out": (x * x).T}, "wrong": {"out": (x + x).T}},
    )
    assert {r.place: r.verdict for r in report.results} == {"cpu": "pass", "right?": "pass", "wrong": "fail"}
    assert client.tensor(report.id, "right?", "out").tolist() == [[1, 16], [4, 25], [9, 36]]


def test_listing_follows_the_pages(client):
    ids = [client.submit(op="tanh", places=["cpu"], labels={"suite": "a&b=c"}).id for _ in range(3)]
    assert [job.id for job in client.jobs(labels={"suite": "a&b=c"}, limit=2)] == ids[::-1]


def test_errors(client):
    with pytest.raises(Refused, match="sigmoid") as refusal:
        client.check(op="sigmod")
    assert refusal.value.field == "op"
    with pytest.raises(ServiceError, match="404"):
        client.cancel("nothing")


def test_a_post_whose_answer_is_lost_is_sent_again_and_is_one_job(client, monkeypatch):
    client.ops()
    send, posts = httpx.Client.send, []

    def lose_the_first_answer(http, request):
        posts.append(send(http, request))
        if len(posts) == 1:
            raise httpx.ReadError("the connection was reset")
        return posts[-1]

    with monkeypatch.context() as patch:
        patch.setattr(httpx.Client, "send", lose_the_first_answer)
        report = client.submit(op="tanh", places=["cpu"], labels={"suite": "lost answer"})
    assert len(posts) == 2
    assert [job.id for job in client.jobs(labels={"suite": "lost answer"})] == [report.id]


def test_the_example(service):
    script = Path(__file__).parents[2] / "examples" / "client.py"
    output = subprocess.check_output([sys.executable, script, service.url], text=True)
    assert "numpy: pass" in output
    assert "pade: fail" in output
