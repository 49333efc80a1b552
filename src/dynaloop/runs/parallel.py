"""Running independent jobs on all cores. Compiled kernels release the GIL, so threads suffice."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Lock
from typing import TypeVar

from dynaloop.core.protocols import Progress

Job = TypeVar("Job")
Output = TypeVar("Output")


class _Cancelled(Exception):
    """Ends a job at its next report of progress."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_jobs(
    work: Callable[[Job, Progress], Output],
    jobs: Sequence[Job],
    progress: Progress,
    threads: int | None = None,
) -> list[Output]:
    """`work(job, its_progress)` for every job, in order. An error or Ctrl-C stops them all."""
    cancelled, lock, done = Event(), Lock(), 0.0
    outputs: dict[int, Output] = {}

    def run_one(index: int) -> None:
        share = 0.0

        def report(part: int, whole: int) -> None:
            nonlocal share, done
            if cancelled.is_set():
                raise _Cancelled
            with lock:
                done, share = done + part / max(whole, 1) - share, part / max(whole, 1)
                progress(round(1000 * done), 1000 * len(jobs))

        report(0, 1)
        outputs[index] = work(jobs[index], report)
        report(1, 1)

    def take_turns() -> None:
        try:
            for index in waiting:
                run_one(index)
        except _Cancelled:
            pass
        except BaseException:
            cancelled.set()
            raise

    waiting = iter(range(len(jobs)))
    threads = min(threads or usable_cores(), len(jobs))
    with ThreadPoolExecutor(max(threads - 1, 1)) as pool:
        try:
            others = [pool.submit(take_turns) for _ in range(threads - 1)]
            take_turns()  # a lone job runs in the caller's thread, where Ctrl-C arrives
            for other in others:
                other.result()
        finally:
            cancelled.set()
    return [outputs[index] for index in range(len(jobs))]
