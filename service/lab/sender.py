"""The service's side of Celery: sending and revoking tasks, and asking after the workers."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Collection
from typing import Any

from crossplace.service.config import Limits
from crossplace.service.lab.broker import INVITE, celery_app, check_broker, is_redis

log = logging.getLogger(__name__)

_REPLY_WAIT, _STALLED = 2.0, 10.0  # seconds


class Sender:
    """While the broker is down, commands are dropped and nobody replies."""

    def __init__(self, url: str, limits: Limits) -> None:
        check_broker(url)
        self._app: Any = celery_app(url, limits)
        self._time_limit = limits.task_time_limit
        self._hears, self.is_redis = True, is_redis(url)
        self._asking_since = math.inf

    @property
    def is_up(self) -> bool:
        """A RabbitMQ that is short of disk or memory stays connected, but leaves an invitation waiting."""
        return self._hears and time.monotonic() < self._asking_since + _STALLED

    def send(self, name: str, task_id: str, queue: str) -> bool:
        """Give whether the broker has taken it."""
        try:
            if self.is_up:
                self._app.send_task(name, task_id=task_id, queue=queue, time_limit=self._time_limit)
        except Exception as error:
            log.warning("a task could not be sent yet", extra={"cause": repr(error)})
            return False
        return self.is_up

    def revoke(self, task_id: str) -> None:
        self._command("revoke", {"task_id": task_id})

    def invite(self, address: str, worker: str) -> None:
        """Ask a worker to introduce itself to the service."""
        self._command(INVITE, {"address": address}, destination=[worker])

    def invite_all(self, address: str) -> None:
        self._asking_since = time.monotonic()
        self._command(INVITE, {"address": address})
        self._asking_since = math.inf
        if self.is_redis and self.is_up:  # A worker of 0.1.0 needs this to learn why it is refused.
            with self._app.connection_for_write() as connection:
                connection.default_channel.client.set("crossplace.address", address, ex=600)

    def answering(self, workers: Collection[str]) -> set[str]:
        return set(self._command("ping", {}, destination=list(workers), reply=True, limit=len(workers)))

    def held(self, task_ids: list[str]) -> set[str]:
        """Give those of the tasks that some worker has."""
        return set().union(*self._command("query_task", {"ids": task_ids}, reply=True).values())

    def waiting_in(self, queue: str) -> int:
        with self._app.connection_for_write() as connection:
            return int(self._app.amqp.queues[queue](connection.default_channel).queue_declare().message_count)

    def listen(
        self, on_event: Callable[[dict[str, Any]], None], while_down: Callable[[], None], closed: threading.Event
    ) -> None:
        """Pass on the workers' heartbeats and farewells, until `closed` is set."""

        def on_iteration() -> None:
            self._hears, receiver.should_stop = True, closed.is_set()
            if not self.is_up:
                while_down()

        while not closed.is_set():
            try:
                with self._app.connection_for_read() as connection:
                    receiver: Any = self._app.events.Receiver(connection, {"*": on_event}, routing_key="worker.#")
                    receiver.connect_max_retries, receiver.on_iteration = 0, on_iteration
                    receiver.capture(wakeup=False)
            except Exception as error:
                if self._hears:
                    log.warning("waiting for the broker", extra={"cause": repr(error)})
                self._hears = False
                while_down()
                closed.wait(0.5)

    def _command(self, name: str, arguments: dict[str, Any], **options: Any) -> dict[str, Any]:
        """Give the replies by worker. A new connection fails at once where a pooled one would wait for the broker."""
        if not self.is_up:
            return {}
        try:
            with self._app.connection_for_write() as connection:
                options |= {"connection": connection, "timeout": _REPLY_WAIT}
                replies = self._app.control.broadcast(name, arguments, **options)
        except Exception as error:
            log.warning("the workers could not be asked", extra={"command": name, "cause": repr(error)})
            return {}
        return {worker: reply for each in replies or () for worker, reply in each.items()}
