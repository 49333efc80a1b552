"""Where a training's seeds run: in threads, side by side on a GPU, or in more processes."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from pathlib import Path
from threading import Event
from traceback import format_exception
from typing import Any

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Progress, no_progress
from dynaloop.core.table_env import as_table
from dynaloop.runs.baselines import GivenPolicy
from dynaloop.runs.checkpoints import Finished
from dynaloop.runs.inputs.record import current_watch
from dynaloop.runs.inputs.watch import Watch, listening
from dynaloop.runs.parallel import run_jobs, usable_cores
from dynaloop.runs.recipe import code_names
from dynaloop.runs.seed_runs import SeedRun
from dynaloop.runs.workers import Crashed, Worker
from dynaloop.workflows.train.training import Training
from dynaloop.worlds.naming import adopt_definitions, make_env, packed_definitions

SEEDS_PER_BATCH = 32
SECONDS_BEFORE_WORKERS = 0.5  # a shorter run would be over before they had started


def run_all(training: Training, finished: Finished, progress: Progress) -> None:
    """Fill in every run that is not finished yet."""
    recipe, total = training.recipe, len(training.runs)
    for job, run in finished.outputs.items():
        training.runs[job] = run
    jobs = [job for job in range(total) if job not in finished.outputs]
    if not jobs:
        return

    def run_here(batch: list[int], report: Progress) -> None:
        def report_and_write(done: int, whole: int) -> None:
            finished.write_if_due()
            report(done, whole)

        with closing(training.run_seeds(batch, report_and_write)) as complete:
            for job in complete:
                finished.add(job, training.runs[job])

    def overall(done: int, whole: int) -> None:
        progress(round(1000 * (total - len(jobs) * (1 - done / whole))), 1000 * total)

    size, threads = 1, 1
    if all(chosen.batches_seeds() for chosen, _ in training.configs.values()):
        size = SEEDS_PER_BATCH
    elif training.baseline is None and as_table(training.first_env) is not None:
        threads = recipe.threads or usable_cores()
        for chosen, settings in training.configs.values():  # compile where Ctrl-C is heard
            chosen(make_env(recipe.env, recipe.env_args), **settings).learn(1)
    elif (processes := min(_processes(training), len(jobs))) > 1:
        # Stepping an environment in Python holds the GIL, so threads would gain nothing.
        _WorkerPool(training, finished, jobs).run(processes - 1, run_here, progress)
        return
    batches = [jobs[first : first + size] for first in range(0, len(jobs), size)]
    run_jobs(run_here, batches, overall, threads)


def _processes(training: Training) -> int:
    """Only Gymnasium's and our environments are surely simulations. A rig must not open twice."""
    if isinstance(training.recipe.baseline, GivenPolicy):
        return 1  # it exists only in this process
    package = type(training.first_env.unwrapped).__module__.partition(".")[0]
    simulated = package in ("gymnasium", "dynaloop") and training.first_env.render_mode != "human"
    return training.recipe.threads or (usable_cores() if simulated else 1)


class _WorkerPool:
    """This process, and workers that take seeds from the same list once they are ready."""

    def __init__(self, training: Training, finished: Finished, jobs: list[int]) -> None:
        self.training, self.finished = training, finished
        self._waiting: Iterator[int] = iter(jobs)
        self._no_more = Event()
        self._workers: list[Worker] = []
        self._error: BaseException | None = None
        self._definitions, self._watch = b"", deepcopy(current_watch.get())
        try:
            self._definitions = packed_definitions(code_names(dict(training.recipe)).values())
        except DynaloopError as error:
            print(f"The seeds run in turn. {error}", file=sys.stderr)
            self._no_more.set()

    def run(self, workers: int, run_here: Any, progress: Progress) -> None:
        total = len(self.training.runs)

        def report(done: int, whole: int) -> None:
            if self._error is not None:
                raise self._error
            progress(round(1000 * (len(self.finished.outputs) + done / whole)), 1000 * total)

        with ThreadPoolExecutor(2 * workers) as pool:
            try:
                for _ in range(workers):
                    pool.submit(self._serve)
                for job in self._waiting:
                    run_here([job], report)
                while len(self.finished.outputs) < total:
                    self.finished.write_if_due()
                    report(0, 1)
                    self._no_more.wait(0.02)
            finally:
                self._no_more.set()
                for worker in self._workers:
                    pool.submit(worker.close)

    def _serve(self) -> None:
        if self._no_more.wait(SECONDS_BEFORE_WORKERS):
            return
        training = self.training
        with closing(Worker()) as worker:
            self._workers.append(worker)
            with suppress(Crashed):  # then the others do its share
                if self._no_more.is_set() or not worker.call(
                    _prepare, (training.recipe, training.folder, self._definitions, self._watch)
                ):
                    return
                try:
                    for job in self._waiting:
                        training.runs[job], error = worker.call(_run_in_worker, job)
                        if error is not None:
                            raise error
                        self.finished.add(job, training.runs[job])
                except Exception as error:
                    self._error = error


_training: Training  # in a worker
_for_life = ExitStack()


def _prepare(arguments: tuple[Any, Path | None, bytes, Watch | None]) -> bool:
    global _training
    recipe, folder, definitions, watch = arguments
    try:
        if watch is not None:
            _for_life.enter_context(listening(watch))
        adopt_definitions(definitions)
        _training = Training(recipe, folder)
    except Exception:  # such as a rig that the parent has open
        return False
    return True


def _run_in_worker(job: int) -> tuple[SeedRun, Exception | None]:
    error = None
    try:
        list(_training.run_seeds([job], no_progress))
    except Exception as raised:
        known = isinstance(raised, DynaloopError)
        error = DynaloopError(str(raised) if known else "".join(format_exception(raised)))
    run, _training.runs[job] = _training.runs[job], SeedRun("", 0)  # frees its save
    return run, error
