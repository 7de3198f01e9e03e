"""A finding of crossplace. It runs the job again, and passes once every element is within its budget."""

import json
import subprocess
import sys

FOUND = 'tanh on cpu, float32, x@grad: '
PLACE = ['--place', 'cpu']
JOB = {'op': 'tanh',
 'inputs': {'x': {'shape': [3]}},
 'order': 2,
 'places': ['cpu'],
 'seed': 7,
 'labels': {'ünï': 'cödé'}}


def test_the_job():
    command = [sys.executable, "-m", "crossplace", "check", "--strict", "-", *PLACE]
    done = subprocess.run(command, input=json.dumps(JOB), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
