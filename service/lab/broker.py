"""Celery on Redis: the queues' names, sending a task, and taking tasks."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, get_args
from urllib.parse import urlsplit

from celery import Celery
from celery.worker import WorkController
from kombu.exceptions import KombuError
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from crossplace.kernels.errors import Refused
from crossplace.service.lab.messages import TaskName
from crossplace.service.lab.parcels import Parcel
from crossplace.service.schemas.listings import RunKind

BROKER_ERRORS = (RedisError, KombuError, OSError)
SERVICE_QUEUE = "crossplace.service"  # what only the service's own machine takes
_ADDRESS_KEY = "crossplace.address"
_TIMEOUTS: dict[str, Any] = {"socket_timeout": 10, "socket_connect_timeout": 5}

Handler = Callable[[TaskName, str, Parcel], None]


def judge_queue(kind: RunKind) -> str:
    return f"crossplace.judge.{kind}"


def place_queue(place: str, kind: RunKind) -> str:
    return f"crossplace.place.{kind}.{place}"


class Broker:
    def __init__(self, url: str) -> None:
        self._url = url
        try:
            if urlsplit(url).scheme not in ("redis", "rediss"):
                raise ValueError("give a Redis URL, such as redis://localhost:6379/0")
            self._redis = Redis.from_url(url, decode_responses=True, retry=Retry(NoBackoff(), 1), **_TIMEOUTS)
            self._redis.ping()
        except (*BROKER_ERRORS, ValueError) as error:
            raise Refused("--broker", f"cannot use the broker: {error}") from None
        self._sender = self._app()

    def advertise(self, address: str) -> None:
        self._redis.set(_ADDRESS_KEY, address, ex=60)

    def address(self) -> str | None:
        """The service's, while it is up. None too if the broker is down."""
        try:
            found = self._redis.get(_ADDRESS_KEY)
        except BROKER_ERRORS:
            return None
        return found if isinstance(found, str) else None

    def send(self, queue: str, name: TaskName, task_id: str, order: Parcel) -> None:
        self._sender.send_task(name, (name, task_id, order.model_dump()), queue=queue, retry=False, argsrepr=task_id)

    def consume(self, queue: str, handle: Handler, slots: int) -> None:
        """Handle the queue's tasks, `slots` at a time, for as long as this process lives.

        Each queue has a Celery worker of its own, which takes nothing while its slots are full. So a busy host leaves
        a call to an idle one, and no queue's backlog holds up another's.
        """
        app, free, threads = self._app(), threading.Semaphore(slots - 1), ThreadPoolExecutor(slots, queue)

        def take(name: TaskName, task_id: str, order: dict[str, Any]) -> None:
            threads.submit(handle, name, task_id, Parcel(**order)).add_done_callback(lambda _: free.release())
            free.acquire()

        for name in get_args(TaskName):
            app.task(name=name, shared=False)(take)
        quiet: dict[str, Any] = {f"without_{chatter}": True for chatter in ("mingle", "gossip", "heartbeat")}
        # Celery's event loop is one for the whole process, so these workers block on their sockets instead.
        worker = WorkController(app, queue, pool="solo", concurrency=1, queues=[queue], use_eventloop=False, **quiet)

        def work() -> None:
            app.set_current()  # for this thread: it is where Celery looks a task up
            worker.start()

        threading.Thread(target=work, name=queue, daemon=True).start()

    def _app(self) -> Celery:
        app = Celery("crossplace", broker=self._url, set_as_current=False, fixups=[])
        app.conf.update(
            task_serializer="json",
            accept_content=["json"],
            task_ignore_result=True,
            # The service itself resends a lost task: sooner than Celery would, and after a Redis restart too.
            task_acks_late=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_transport_options={"max_retries": 1, **_TIMEOUTS},
        )
        return app
