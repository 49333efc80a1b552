"""One sweep on one core, on two, and on a Dask cluster on loopback that loses a worker halfway.

    python benchmarks/sweep_scaling.py [cores] [cluster] [overhead] [threads]

Times are of the whole command, start-up included, once the kernels are compiled.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

CORES = sorted(os.sched_getaffinity(0))
TAXI = "sweep Taxi-v4 --grid agent=dyna-q,sweeping --grid planning_steps=5,50 --set steps=20000"
PENDULUM = (  # with networks wide enough for XLA to share the work out
    "Pendulum-v1 --steps 150 --set episodes=3 --set model_width=256 --set policy_width=256 "
    "--set model_updates=30 --set planning_updates=10"
)
TINY = "dynaloop/DynaMaze-v0 --set agent=dyna-q --set steps=10 --set episodes=0"


def start(line, cores, **options):
    return subprocess.Popen(
        [sys.executable, "-m", *line.split()],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        **options,
    )


def timed(line, name, cores):
    """Seconds, and every file but those that name library versions."""
    Path(name).mkdir()
    began = time.perf_counter()
    assert start(f"dynaloop {line} --json", cores, cwd=name).wait() == 0
    return time.perf_counter() - began, files(name)


def files(name):
    found = (path for path in Path(name).rglob("*.*") if path.name != "versions.json")
    return {path.relative_to(name): path.read_bytes() for path in found if path.is_file()}


def cores():
    line = f"{TAXI} --seeds 24"
    timed(TAXI, "warm", CORES)
    (one, first), (two, second) = (timed(line, f"cores-{n}", CORES[:n]) for n in (1, 2))
    print(f"96 cells: one core {one:.1f} s, two {two:.1f} s, {one / two:.2f} times as fast")
    print(f"  {len(first)} files, identical: {first == second}")


def cluster():
    line = f"{TAXI} --seeds 6"
    _, local = timed(line, "local", CORES[:1])
    with ExitStack() as stack:

        def dask(line, **options):
            process = start(f"dask {line}", CORES, stderr=subprocess.DEVNULL, **options)
            stack.callback(process.kill)
            return process

        private = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --no-dashboard"
        dask(f"scheduler {private} --port 0 --scheduler-file address.json")
        while not (Path("address.json").exists() and Path("address.json").read_text()):
            time.sleep(0.5)
        address = json.loads(Path("address.json").read_text())["address"]
        workers = [dask(f"worker {address} {private} --nthreads 1 --no-nanny") for _ in range(2)]
        Path("remote").mkdir()
        sweep = start(f"dynaloop {line} --json --cluster {address}", CORES, cwd="remote")
        while (done := len(list(Path("remote").rglob("cells/*/result.json")))) < 12:
            assert sweep.poll() is None
            time.sleep(0.05)
        workers[0].send_signal(signal.SIGKILL)
        assert sweep.wait() == 0
    print(f"Dask, a worker killed after {done} of 24 cells: identical: {files('remote') == local}")


def overhead():
    """In CPU seconds, of the command and its workers. Each cell takes 10 real steps."""
    timed(f"sweep {TINY}", "warm-tiny", CORES[:1])
    for cells in (1, 200, 2000):
        line, spent = f"dynaloop sweep {TINY} --seeds {cells} --json --out tiny-{cells}", []
        for _ in range(2):
            before = sum(os.times()[2:4])
            assert start(line, CORES[:1], stderr=subprocess.DEVNULL).wait() == 0
            spent.append(sum(os.times()[2:4]) - before)
        print(f"{cells} tiny cells: {spent[0]:.1f} s; when all were finished: {spent[1]:.1f} s")


def threads():
    """JAX rounds differently with more threads, so a run must get one however many cores exist."""
    saves = []
    for command, cores in (("sweep", CORES[:1]), ("sweep", CORES), ("train", CORES)):
        name = f"{command}-{len(cores)}"
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.abspath(f"jax-{name}")
        _, found = timed(f"{command} {PENDULUM}", name, cores)
        saves += [data for path, data in found.items() if path.suffix == ".safetensors"]
    same = len(saves) == 3 and len(set(saves)) == 1
    print(f"Neural cells on 1 and {len(CORES)} cores, and train on all: identical: {same}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (cores, cluster, overhead, threads)}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in sys.argv[1:] or checks:
            checks[name]()
