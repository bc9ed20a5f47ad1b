"""A subprocess that isolates the caller from functions that may crash or hang."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from tqdm import tqdm

Value = TypeVar("Value")

PARENT_POLL_SECONDS = 0.1


class Worker:
    """One subprocess, started on first use and then reused, as importing Lightning is slow."""

    def __init__(self) -> None:
        self._executor: Any = None
        atexit.register(self.stop_process, kill=False)

    def run_function(self, function: Callable[[], Value], timeout: float | None = None) -> Value:
        """Run `function` with the caller's working directory and environment variables.

        Any exception stops the subprocess.

        Raises:
            ChildProcessError: The subprocess crashed or was killed.
            TimeoutError: `function` ran for more than `timeout` seconds.
        """
        from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

        if self._executor is None:
            self._executor = ProcessPoolExecutor(
                1, initializer=_initialize_worker, initargs=(os.getpid(),)
            )
        try:
            future = self._executor.submit(_run_in_context, function, Path.cwd(), dict(os.environ))
            return future.result(timeout)
        except BaseException as error:
            self.stop_process()
            if isinstance(error, BrokenProcessPool):
                raise ChildProcessError(
                    "Its process crashed or was killed, possibly for lack of memory."
                ) from None
            raise

    def stop_process(self, kill: bool = True) -> None:
        """Stop the subprocess: immediately if `kill`, otherwise after its pending calls."""
        if self._executor:
            self._executor.shutdown(kill_workers=kill)
        self._executor = None


def _initialize_worker(parent_pid: int) -> None:
    tqdm.set_lock(threading.RLock())  # the default lock is a semaphore, which a kill would leak
    threading.Thread(target=_stop_when_orphaned, args=(parent_pid,), daemon=True).start()


def _stop_when_orphaned(parent_pid: int) -> None:
    """Exit when the parent does, because an orphan's file locks would block a rerun."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)


def _run_in_context(
    function: Callable[[], Any], working_directory: Path, environment: dict[str, str]
) -> Any:
    try:
        with chdir(working_directory), patch.dict(os.environ, environment, clear=True):
            return function()
    finally:
        sys.stdout.flush()
