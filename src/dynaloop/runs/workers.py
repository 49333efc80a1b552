"""Running jobs in other processes, each held to one core's worth of threads.

The standard library's pools break as a whole when one process dies, outlive a parent that is
killed, run the user's script again, and cannot start inside a Dask worker.
"""

import _thread
import errno
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from queue import SimpleQueue
from threading import Event, Lock, Thread, Timer
from typing import Any

from dynaloop.core.errors import DynaloopError
from dynaloop.runs.parallel import Job, Output

SECONDS_TO_STOP = 2.0  # for a job to keep what it has, and to close its environment
ONE_CORE = dict.fromkeys(
    [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")]
    + ["VECLIB_MAXIMUM_THREADS", "PJRT_NPROC"],
    "1",
)


class Failure(DynaloopError):
    """Why a job gave nothing. On a full disk, running more jobs would only waste steps."""

    trace, disk_full = "", False


class Crashed(Failure):
    """A worker's process ended in the middle of a job."""


class TimedOut(Crashed):
    """A job took too long, so its process was ended."""


def caught(work: Callable[..., Output], *arguments: Any, **options: Any) -> Output | Failure:
    """What `work` returns, or its error in a form that can be sent to another process."""
    try:
        return work(*arguments, **options)
    except Failure as failure:
        return failure
    except (Exception, SystemExit) as error:
        plain = Failure(str(error))
        if not isinstance(error, DynaloopError):
            plain = Failure(f"{type(error).__name__}: {error}")
            plain.trace = traceback.format_exc()
        codes = {each.errno for each in (error, error.__cause__) if isinstance(each, OSError)}
        plain.disk_full = not codes.isdisjoint({errno.ENOSPC, errno.EDQUOT})
        return plain


class Worker:
    """A process that runs one job at a time, and ends when this process does."""

    def __init__(self) -> None:
        self._closed, self._restarting = False, Lock()
        self._start()

    def _start(self) -> None:
        shared_gpu = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=shared_gpu | os.environ | ONE_CORE | path,
            start_new_session=True,  # Ctrl-C reaches the parent alone, which then closes us
        )

    def call(self, work: Callable[..., Output], *job: Any, seconds: float | None = None) -> Output:
        """`work(*job)` in the process. `work` must be importable. Its error is a `Failure`."""
        if seconds is None:
            return self._call(work, *job)
        self._call(callable, work)  # starting and importing do not count
        late = Event()

        def stop() -> None:
            late.set()
            self._end(with_children=True)

        (timer := Timer(seconds, stop)).start()
        try:
            return self._call(work, *job)
        except Crashed as crash:
            if late.is_set():
                raise TimedOut(
                    f"It was stopped after {seconds:g} seconds. See whether the environment hangs, "
                    "or raise cell_timeout."
                ) from crash
            raise
        finally:
            timer.cancel()
            timer.join()

    def _call(self, work: Callable[..., Output], *job: Any) -> Output:
        with self._restarting:
            if self._process.poll() is not None and not self._closed:
                self._end()
                self._start()
        try:
            pickle.dump(pickle.dumps((work, *job)), self._process.stdin)
            self._process.stdin.flush()
            output = pickle.load(self._process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
            code = self._end()
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise Crashed(
                f"The process died ({cause}). Check the environment's code, and the free memory."
            ) from error
        if isinstance(output, Failure):
            raise output
        return output

    def _end(self, with_children: bool = False) -> int:
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2 * SECONDS_TO_STOP)
        if with_children and hasattr(os, "killpg"):  # such as a simulator that the job started
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.stdout.close()
        return self._process.wait()

    def close(self) -> None:
        """Interrupt the job as Ctrl-C would, and wait for the process to end."""
        with self._restarting:
            self._closed = True
        self._end()


def in_processes(
    work: Callable[[Job], Output], jobs: Sequence[Job], count: int, seconds: float | None = None
) -> Generator[tuple[Job, Output | Failure], None, None]:
    """Each job with its output, as they finish. Closing the iterator stops the rest."""
    workers = [Worker() for _ in range(min(count, len(jobs)))]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(job: Job) -> tuple[Job, Output | Failure]:
        worker = idle.get()
        try:
            return job, caught(worker.call, work, job, seconds=seconds)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(len(workers) or 1) as pool:
        try:
            for future in as_completed([pool.submit(run, job) for job in jobs]):
                yield future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            with ThreadPoolExecutor(len(workers) or 1) as closing:
                closing.map(Worker.close, workers)


def serve() -> None:
    # The pipes get private names, since a user's environment may print or read.
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr  # which can print any character
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    waiting: SimpleQueue[bytes | None] = SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                waiting.put(pickle.load(requests))
        _thread.interrupt_main()  # the parent has hung up, or died
        waiting.put(None)
        time.sleep(SECONDS_TO_STOP)
        os._exit(1)

    try:
        Thread(target=listen, daemon=True).start()
        while request := waiting.get():
            replies.write(pickle.dumps(caught(*pickle.loads(request))))
            replies.flush()
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(1)  # shutting the interpreter down takes longer than many jobs
