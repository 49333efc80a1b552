"""The checks of crashes.py, for a sweep: kills at random moments, and a full disk.

Every other kill takes the workers too, as a lost machine would. After the others they must end by
themselves. Each finished folder must equal the undisturbed one byte for byte.

    python benchmarks/sweep_crashes.py [KILLS]
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
from crashes import contents, fill_the_disk, finish, open_every_save, start

from dynaloop.runs.store import read_run

# Short cells, and long ones that write checkpoints.
SWEEP = (
    "sweep Taxi-v4 --grid planning_steps=5,20 --grid steps=2000,8000,120000 --seeds 2 "
    "--set agent=dyna-q --set env_args.is_rainy=true --set episodes=20 --workers 2"
)


def kill(process, with_workers):
    """Gives the seconds until the last worker was gone."""
    workers = psutil.Process(process.pid).children()
    process.kill()
    began = time.perf_counter()
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            if with_workers:
                worker.kill()
            while worker.status() != psutil.STATUS_ZOMBIE:
                assert time.perf_counter() - began < 10, "a worker outlived its sweep"
                time.sleep(0.01)
    return time.perf_counter() - began


def kill_often(truth, seconds, kills, dice):
    waits, opened = [], 0
    for run in count(1):
        out = Path(f"killed-{run}")
        while len(waits) < kills:
            with start(SWEEP, out) as process:
                try:
                    assert process.wait(dice.uniform(0, 0.5 * seconds)) == 0, process.stderr.read()
                    break
                except subprocess.TimeoutExpired:
                    waits.append(kill(process, with_workers=len(waits) % 2))
            opened += open_every_save(out)
            opened += len([read_run(path.parent) for path in out.rglob("result.json")])
        else:
            finish(SWEEP, out)
        now = contents(out)
        assert now == truth, [str(path) for path in now | truth if now.get(path) != truth.get(path)]
        if len(waits) == kills:
            return (
                f"{kills} kills over {run} sweeps, {opened} saves opened, results identical; "
                f"workers were gone within {max(waits):.1f} s"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        finish("sweep Taxi-v4 --set agent=dyna-q --set steps=100", "compiled")
        began = time.perf_counter()
        finish(SWEEP, "alone")
        seconds, truth = time.perf_counter() - began, contents(Path("alone"))
        print(f"{seconds:.1f} s undisturbed", flush=True)
        kills = int(sys.argv[1]) if sys.argv[1:] else 20
        print(kill_often(truth, seconds, kills, random.Random(0)), flush=True)
        print(fill_the_disk(SWEEP, truth))
