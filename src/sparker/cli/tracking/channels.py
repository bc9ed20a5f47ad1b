"""Deliver calls to a sink. The first failure prints its cause, and ends only that sink's run."""

import sys
import threading
from collections import defaultdict
from functools import partial
from itertools import groupby
from queue import SimpleQueue
from typing import Any, NamedTuple

from sparker.cli.tracking.sinks import Sink, select_sink_class
from sparker.core.errors import summarise_error
from sparker.core.lightning import suppress_lightning_output
from sparker.core.worker import Worker

TIMEOUT_SECONDS = 60
MAX_CALLS_PER_DELIVERY = 32
FINISH = "finish_run"
WORKERS: defaultdict[str, Worker] = defaultdict(Worker)
"""One process for each key of `logger`, which the jobs of a sweep reuse."""
_SINKS: dict[str, Sink] = {}
"""The open runs of this process."""


class Call(NamedTuple):
    """A method of `Sink`, and its arguments."""

    method: str
    arguments: tuple[Any, ...]


def _deliver_calls(key: str, config: dict[str, Any], calls: list[Call]) -> None:
    """Run the calls on this process's sink, and merge consecutive points into one call."""
    with suppress_lightning_output():
        sink = _SINKS.pop(key, None) or select_sink_class(config)(config)
        for method, group in groupby(calls, key=lambda call: call.method):
            arguments = [call.arguments for call in group]
            if method == "log_points":
                arguments = [([point for (points,) in arguments for point in points],)]
            for entry in arguments:
                getattr(sink, method)(*entry)
    if calls[-1].method != FINISH:
        _SINKS[key] = sink


def _report_failure(config: dict[str, Any], error: BaseException) -> None:
    is_timeout = isinstance(error, TimeoutError) and not error.args
    cause = f"{type(error).__name__}: {summarise_error(error)}"
    if is_timeout:
        cause = f"timeout after {TIMEOUT_SECONDS} s"
    target = config["_target_"].rpartition(".")[2]
    print(f"sparker: The tracker {target} failed ({cause}). The job continues.", file=sys.stderr)


class LocalChannel:
    """Runs each call at once, in this process."""

    def __init__(self, key: str, config: dict[str, Any]) -> None:
        self.key, self.config, self.has_failed = key, config, False

    def send_call(self, call: Call) -> None:
        """Run a call, unless an earlier one has failed."""
        try:
            if not self.has_failed:
                _deliver_calls(self.key, self.config, [call])
        except (Exception, SystemExit) as error:
            self.has_failed = True
            _report_failure(self.config, error)

    def wait_until_finished(self) -> None:
        """Return at once: no call is pending."""


class WorkerChannel:
    """Queues the calls for a subprocess, so that a slow network never delays the job."""

    def __init__(self, key: str, config: dict[str, Any]) -> None:
        self.key, self.config = key, config
        self._queue: SimpleQueue[Call] = SimpleQueue()
        self._thread = threading.Thread(target=self._forward_calls, daemon=True)
        self._thread.start()

    def send_call(self, call: Call) -> None:
        """Queue a call."""
        self._queue.put(call)

    def wait_until_finished(self) -> None:
        """Block until the run has finished or failed."""
        self._thread.join()

    def _forward_calls(self) -> None:
        calls: list[Call] = []
        try:
            while not calls or calls[-1].method != FINISH:
                calls = [self._queue.get()]
                while not self._queue.empty() and len(calls) < MAX_CALLS_PER_DELIVERY:
                    calls.append(self._queue.get())
                deliver = partial(_deliver_calls, self.key, self.config, calls)
                WORKERS[self.key].run_function(deliver, TIMEOUT_SECONDS)
        except (Exception, SystemExit) as error:
            _report_failure(self.config, error)


def open_channel(key: str, config: dict[str, Any]) -> LocalChannel | WorkerChannel:
    """Return the channel for a logger. One that cannot be imported fails at its first call."""
    try:
        is_local = select_sink_class(config).is_local
    except Exception:
        is_local = True
    return LocalChannel(key, config) if is_local else WorkerChannel(key, config)
