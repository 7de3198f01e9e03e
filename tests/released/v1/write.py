"""Write this folder with the first release. It is kept as a record: what it wrote must never be written again.

mkdir RELEASE && git archive 7b59e35 | tar -x -C RELEASE
python tests/released/v1/write.py RELEASE

It needs PyTorch. It does not write imports.json, files/kernels/board.py or files/kernels/own_cases.py.
"""

import base64
import hashlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import surface

HERE = Path(__file__).resolve().parent
TOKEN = "cxp_only_for_the_released_test_store"
BOARD = ["--place", "kernels/board.py"]
CAPTURE = """
import crossplace, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.LayerNorm(3), torch.nn.Tanh())
with crossplace.capture("captured"):
    model(torch.randn(2, 4)).square().sum().backward()
"""


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return {"npy": base64.b64encode(file.getvalue()).decode()}


# Between them, these use every field of a job and every form of a tensor.
TANH = {"op": "tanh", "order": 0, "inputs": {"x": [0.5, -1.0]}}
JOBS = {
    "passes": {"op": "tanh", "order": 2, "inputs": {"x": {"shape": [3]}}, "seed": 7, "labels": {"ünï": "cödé"}},
    "warns": {
        "op": "matmul_v2",
        "attrs": {"trans_y": True},
        "inputs": {
            "X": {"shape": [3, 8], "fill": "normal", "mean": 0.5, "std": 2, "layout": "transposed"},
            "Y": {"shape": [4, 8], "fill": "uniform", "low": -2, "high": 2},
        },
        "order": 0,
        "places": ["cpu", "tpu"],
        "name": "A product in bfloat16",
    },
    "allowed": {"op": "matmul", "order": 0, "places": ["tf32"], "allow": ["tf32"], "require": ["tf32"]},
    "fails": {"op": "tanh", "order": 0, "inputs": {"x": {"shape": [40], "low": 0.5}}, "places": ["board"]},
    "raises": {"op": "relu", "order": 0, "inputs": {"x": 1.0}, "places": ["board"]},
    "skipped": {**TANH, "dtype": "float64", "places": ["xpu"]},
    "recorded": {
        **TANH,
        "inputs": {"x": {"data": [0.5, "-inf", "nan"]}},
        "recorded": {
            "rack 1/a": {"out": ["nan", -1, "nan"]},
            "good": {"out": npy(np.float32([0.46211716, -1, "nan"]))},
        },
        "places": [],
    },
    "tolerances": {**TANH, "recorded": {"rough": {"out": [0.46, -0.76]}}, "atol": 0.01, "rtol": 0.01},
    "against_a_place": {**TANH, "places": ["cpu", "xpu"], "against": "cpu", "max_relative_error": 0.01},
    "numeric": {**TANH, "order": 1, "dtype": "float64", "against": "numeric", "numeric_grad_delta": 1e-5},
    "frozen": {
        "op": "linear",
        "inputs": {
            "x": {"shape": [1, 2]},
            "w": {"shape": [2, 2]},
            "bias": {"shape": [2], "fill": "constant", "value": 1},
        },
        "dtype": "bfloat16",
        "no_grad_set": ["w"],
        "inputs_to_check": ["x"],
        "output_names": ["out"],
        "in_place": True,
        "repeat": 2,
        "after": [TANH],
    },
    "integers": {
        "op": "embedding",
        "inputs": {"ids": {"shape": [3], "fill": "integers", "high": 4, "dtype": "int32"}, "w": {"shape": [4, 2]}},
        "dtype": "float16",
        "order": 0,
    },
    "program": {
        "inputs": {"w": [3.0], "target": [[1.0], [2.0]], "rate": [0.1]},
        "program": [
            {"op": "huber_loss", "in": ["w", "target"], "out": ["loss"], "attrs": {"delta": 5.0}},
            {"op": "grad", "of": ["loss"], "wrt": ["w"], "with": ["rate"], "out": ["step"]},
            {"op": "subtract", "in": ["w", "step"], "out": ["next"]},
        ],
        "fetch": ["next"],
        "steps": 2,
        "carry": {"w": "next"},
        "each_step": ["target"],
    },
}
SWEEP = {"ops": ["tanh"], "dtypes": ["float32"], "places": ["board"], "effort": "quick", "name": "Nightly"}


def save(name, content):
    Path(name).write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def crossplace(*arguments, status=0, **environment):
    command = [sys.executable, "-m", "crossplace", *arguments]
    done = subprocess.run(command, cwd="files", env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == status, (arguments, done.stdout, done.stderr)
    return done.stdout


@contextmanager
def service(stop=signal.SIGTERM, **environment):
    command = [sys.executable, "-m", "crossplace", "serve", "--port", "0", "--db", "../store/released.db", *BOARD]
    options = {"cwd": "files", "env": os.environ | environment, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            url = next(found[1] for line in process.stderr if (found := re.search(r"listening on (\S+)", line)))
            with httpx.Client(base_url=url, timeout=200, trust_env=False) as http:
                yield http
        finally:
            os.killpg(process.pid, stop)


def post(http, path, body=None, **options):
    response = http.post(path, json=body, **options)
    assert response.is_success, (body, response.text)
    return response.json()["id"]


def write_store():
    with service() as http:
        jobs = {
            name: post(http, "/v1/jobs?wait=100", {"places": ["cpu"]} | job, headers={"Idempotency-Key": name})
            for name, job in JOBS.items()
        }
        sweeps = {"old": post(http, "/v1/sweeps?wait=100", SWEEP | {"labels": {"commit": "old"}})}
        Path("files/test_downloaded.py").write_bytes(http.get(f"/v1/jobs/{jobs['passes']}/pytest").content)
    with service(BOARD_MENDED="1") as http:
        sweeps["new"] = post(http, "/v1/sweeps?wait=100", SWEEP | {"labels": {"commit": "new"}})
    with service(signal.SIGKILL, BOARD_STALLED="1") as http:
        stalled = {"op": "square", "order": 0, "places": ["board"]}
        cancelled = post(http, f"/v1/jobs/{post(http, '/v1/jobs', stalled)}/cancel")
        write_answers(http, sweeps)
        unfinished = post(http, "/v1/jobs", stalled)
    save("ids.json", {"jobs": jobs, "sweeps": sweeps, "cancelled": cancelled, "unfinished": unfinished, "token": TOKEN})


def write_answers(http, sweeps):
    def get(path):
        return http.get(path).raise_for_status()

    paths, tensors = ["/v1/jobs", "/v1/sweeps"], {}
    filters = ["op=matmul_v2", "place=board", "verdict=fail", "state=cancelled", "label=commit=old", "label=ünï"]
    paths += [f"/v1/jobs?{query}" for query in filters] + ["/v1/sweeps?label=commit=new", "/v1/sweeps?limit=1"]
    paths += [f"/v1/sweeps?limit=1&cursor={get(paths[-1]).json()['next_cursor']}"]
    paths += [
        "/v1/compare?before=commit=old&after=commit=new",
        f"/v1/compare?before={sweeps['new']}&after={sweeps['old']}",
    ]
    paths += [f"/v1/sweeps/{id}{part}" for id in sweeps.values() for part in ("", "?cells=false", "/request")]
    for job in get("/v1/jobs").json()["jobs"]:
        home = f"/v1/jobs/{job['id']}"
        paths += [
            home + part for part in ("", "/request", "/tensors", "/summaries") if http.get(home + part).is_success
        ]
        for place, names in get(f"{home}/tensors").json().items():
            for path in (f"{home}/tensors/{place}/{name}" for name in names):
                tensors[path] = hashlib.sha256(get(path).content).hexdigest()
    # One answer to a line keeps the file small.
    lines = [f"{json.dumps(path)}: {json.dumps(get(path).json())}" for path in paths]
    Path("answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    save("tensors.json", tensors)
    save("routes.json", surface.routes(get("/openapi.json").json()))
    save("ops.json", surface.ops(get("/v1/ops").json()))


def write_lab_rows():
    """These go through the release's own classes, which spares a broker and a worker."""
    from crossplace.service.lab.messages import Heartbeat, Offer
    from crossplace.service.lab.roster import Roster
    from crossplace.service.limits import Limits
    from crossplace.service.store import tokens
    from crossplace.service.store.store import Store
    from crossplace.workers.place import Description
    from crossplace.workers.pool import Pool

    with Pool() as pool:
        places = [pool.describe("xpu"), Description("rig", available=False, reason="it fails to start", broken=True)]
    offers = [Offer(about=about, host="lab-1", argument=about.name, served=True) for about in places]
    with closing(Store("store/released.db")) as store:
        tokens.new_secret = lambda: TOKEN
        store.tokens.create("ci", "write")
        beat = Heartbeat(version="0.1.0", offers=offers, tasks=[], listening=True)
        Roster(store.announced, Limits()).hear("lab-1", beat)
        save("announced.json", {about["about"]["name"]: about for about, _ in store.announced.recent(60)})


def write_files(release):
    shutil.copytree(release / "examples", "files/examples", ignore=shutil.ignore_patterns("capture_models.py"))
    Path("files/jobs").mkdir()
    on_cpu = {name: {"places": ["cpu"]} | job for name, job in JOBS.items() if job.get("places") != ["board"]}
    for name, job in on_cpu.items():
        save(f"files/jobs/{name}.json", job)
    Path("files/new").mkdir()
    for suffix in ("py", "c", "cc", "cu"):
        crossplace("new", f"new/starter_{suffix}.{suffix}", "--op", "tanh", "--op", "softmax", "--order", "2")
    subprocess.run([sys.executable, "-c", CAPTURE], cwd="files", check=True)

    crossplace(
        "export", "exported", "--op", "tanh", "--dtype", "float16", "--order", "1", "--effort", "quick", "--seed", "1"
    )
    manifest = json.loads(Path("files/exported/manifest.json").read_text())
    for case in manifest["cases"]:
        x, g = (np.load(f"files/exported/{entry['file']}").astype(np.float64) for entry in case["inputs"].values())
        # The gradient has the wrong sign, so that the import has a finding.
        for name, value in {"out": np.tanh(x), "x@grad": -g * (1 - np.tanh(x) ** 2)}.items():
            np.save(f"files/exported/{case['results'][name]['file']}", value.astype(np.float16))

    sweep = ["sweep", *BOARD, "--op", "tanh", "--effort", "quick"]
    Path("files/before.json").write_text(crossplace(*sweep, "--json", BOARD_MENDED="1"))
    Path("files/after.json").write_text(crossplace(*sweep, "--json", "--save", "found", status=1))
    save("diff.json", json.loads(crossplace("diff", "before.json", "after.json", "--json", status=1)))
    crossplace(*sweep, "--op", "relu", "--known", "known.json", "--update-known")
    crossplace("check", "jobs/warns.json", "jobs/recorded.json", "--strict", "--known", "known.json", "--update-known")

    runs = {
        "check examples/gradient_penalty.json examples/triple_grad_tanh.json --place cpu": 0,
        "check examples/recorded_tanh.json --place cpu": 1,
        "check examples/matmul_modes.json --place xpu --place xpu:float": 0,
        "check jobs": 1,
        "check examples/faults --place cpu": 0,
        "check captured --place cpu": 0,
        "check found --place kernels/board.py": 1,
        "import exported --name board": 1,
        "sweep --place examples/faulty_softmax.py": 1,
    }
    sound = ["examples/custom_op.py", "examples/torch_function.py", "examples/tanh.cc", "kernels/own_cases.py"]
    for file in [*sound, "new/starter_py.py", "new/starter_c.c", "new/starter_cc.cc"]:
        runs[f"sweep --place {file} --effort quick --dtype float32"] = 0
    outcomes = {}
    for command, status in runs.items():
        lines = crossplace(*command.split(), "--json", status=status).splitlines()
        outcomes[command] = {"status": status, "verdicts": [surface.verdicts(json.loads(line)) for line in lines]}
    save("runs.json", outcomes)


def main(release):
    sys.path.insert(0, str(release))
    os.environ.update(PYTHONPATH=str(release))
    import crossplace.cli.app as cli
    from crossplace.service.limits import Limits

    assert Path(cli.__file__).is_relative_to(release), "the installed crossplace was imported, and not the release"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        shutil.copytree(HERE / "files" / "kernels", "files/kernels")
        save("commands.json", surface.commands(cli.app))
        save("limits.json", list(Limits.model_fields))
        write_store()
        write_lab_rows()
        write_files(release)
        for file in filter(Path.is_file, Path().rglob("*")):
            if "__pycache__" in file.parts:
                continue
            content = file.read_bytes()
            if file.suffix == ".py":  # A saved test names its kernel file in full.
                content = content.replace(f"{folder}/files/".encode(), b"")
            assert not any(str(path).encode() in content for path in (folder, release, sys.prefix)), file
            (HERE / file).parent.mkdir(parents=True, exist_ok=True)
            (HERE / file).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
