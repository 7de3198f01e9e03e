"""PostgreSQL and Redis on free loopback ports, with their data in temporary folders."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import redis


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    stop_signal = signal.SIGTERM
    user = None

    def __init__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="crossplace-test-"))
        self._numbers = itertools.count(1)
        self.prepare()
        self.start()

    def prepare(self):
        pass

    def start(self):
        log = self.folder / "log"
        with log.open("a") as file:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=file, stderr=file, user=self.user)
        while not self.answers():
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.05)

    def stop(self, how=None):
        self.process.send_signal(how or self.stop_signal)
        self.process.wait(60)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Server):
    package = "postgresql"
    stop_signal = signal.SIGINT  # which does not wait for clients
    user = "postgres" if os.geteuid() == 0 else None  # it will not run as root

    @staticmethod
    def program():
        debian = os.pathsep.join(map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)))
        return shutil.which("postgres") or shutil.which("postgres", path=debian)

    def prepare(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        initdb = [Path(self.program()).with_name("initdb"), "--no-sync", "-U", "test", "-E", "UTF8", "--no-locale"]
        subprocess.run(
            [*initdb, "-A", "trust", "data"], cwd=self.folder, user=self.user, check=True, capture_output=True
        )

    def command(self):
        return [self.program(), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "200", "-F"]

    def url(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def answers(self):
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Redis(Server):
    """It saves nothing, so a restart loses every queued message."""

    package = "redis-server"

    @staticmethod
    def program():
        return shutil.which("redis-server")

    def command(self):
        return [self.program(), "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--databases", "256"]

    def answers(self):
        try:
            with redis.Redis.from_url(f"redis://127.0.0.1:{self.port}") as client:
                return client.ping()
        except redis.RedisError:
            return False

    def new_database(self):
        return f"redis://127.0.0.1:{self.port}/{next(self._numbers)}"
