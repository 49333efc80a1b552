"""Kill training runs at random moments, fill their disk, and check what they then give.

Each case is run once undisturbed. Then the same command is killed with SIGKILL again and again,
each time after a random while, until it finishes; further such runs follow until `--kills` kills
have landed. After each kill every save must open, and each finished folder must equal the
undisturbed one byte for byte. The full disk is a small tmpfs, which needs root on Linux; without
it, a limit on the size of files stands in.

    python benchmarks/crashes.py [--kills 20] [CASE ...]
"""

import argparse
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import dynaloop as dl
from dynaloop.core import store

OWN_ENV = """
import random, time, gymnasium as gym

class Rig(gym.Env):
    '''Slow, with a generator of its own. It notes each step that it takes.'''
    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(2)
    dice, log = random.Random(), open("steps", "ab", buffering=0)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.dice.seed(seed)
        self.at = 4
        return self.at, {}

    def step(self, action):
        time.sleep(0.004)
        self.log.write(b".")
        self.at += self.dice.choice([-1, 1, 2 * action - 1])
        return self.at, float(self.at == 8), self.at in (0, 8), False, {}
"""
CASES = {
    "taxi": "train Taxi-v4 --steps 30000 --seeds 3 --set env_args.is_rainy=true --set threads=2",
    "mazes": "run blocking-maze --set steps=200000 --set seeds=16 --set env_args.slip=0.1",
    "rig": "train rig.py:Rig --steps 1500 --seeds 2 --set episodes=10",
    "neural": "train Pendulum-v1 --steps 450 --seeds 2 --set episodes=3 --set threads=2",
}


def start(command, out, **options):
    arguments = [sys.executable, "-m", "dynaloop", *command.split(), "--out", str(out)]
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options)


def finish(command, out):
    process = start(command, out)
    errors = process.communicate()[1].decode()
    assert process.returncode == 0, errors


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def open_every_save(folder):
    saves = list(folder.rglob("*.safetensors"))
    for path in saves:
        (store.unpack if path.name.startswith("finished-") else dl.load)(path)
    return len(saves)


def kill_often(command, truth, seconds, kills, dice):
    landed = opened = 0
    for run in count(1):
        out = Path(f"killed-{run}")
        while not out.exists() or (out / "unfinished.json").exists() or not any(out.glob("res*")):
            if landed == kills:
                finish(command, out)
                break
            with start(command, out) as process:
                try:
                    assert process.wait(dice.uniform(0, 0.6 * seconds)) == 0, process.stderr.read()
                except subprocess.TimeoutExpired:
                    process.kill()
                    landed += 1
            opened += open_every_save(out)
        assert contents(out) == truth, f"{out} differs from the undisturbed run"
        if landed == kills:
            assert opened, "every kill came before the first checkpoint: make the case longer"
            return f"{kills} kills over {run} runs, {opened} saves opened, results identical"


def fill_the_disk(command, truth):
    """There is room for about half of the result."""
    disk, room = Path("disk"), sum(map(len, truth.values())) // 2
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={room}", "tmpfs", disk]
    mounted = subprocess.run(mount, capture_output=True).returncode == 0
    largest = max(map(len, truth.values())) // 2

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))

    try:
        process = start(command, disk / "run", preexec_fn=None if mounted else limit_files)
        errors = process.communicate()[1].decode()
        assert "Error: Cannot write" in errors and "Traceback" not in errors, errors
        opened = open_every_save(disk)
        if mounted:
            subprocess.run(["mount", "-o", "remount,size=1g", disk], check=True)
        finish(command, disk / "run")
        assert contents(disk / "run") == truth, "the run differs after the full disk"
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", disk], check=True)
    return f"{'full tmpfs' if mounted else 'file limit'}, {opened} saves opened, result identical"


def check(name, kills, seed):
    Path("rig.py").write_text(OWN_ENV)
    finish(f"{CASES[name]} --set steps=100", "compiled")
    Path("steps").write_bytes(b"")
    began = time.perf_counter()
    finish(CASES[name], "alone")
    seconds, truth = time.perf_counter() - began, contents(Path("alone"))
    needed = Path("steps").stat().st_size
    print(f"{name}: {seconds:.1f} s undisturbed", flush=True)
    print(" ", kill_often(CASES[name], truth, seconds, kills, random.Random(seed)), flush=True)
    if needed:
        runs = len(list(Path().glob("killed-*")))
        lost = Path("steps").stat().st_size - (runs + 1) * needed
        print(f"  {lost / max(kills, 1):.0f} real steps lost to a kill, of {needed:,} in a run")
    print(" ", fill_the_disk(CASES[name], truth), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for case in options.cases:
        os.chdir(scratch := tempfile.mkdtemp())
        check(case, options.kills, options.seed)
        shutil.rmtree(scratch)  # a failure leaves it, to look at
