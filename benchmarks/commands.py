"""Wall time of whole commands: with nothing compiled yet, and then the best of three."""

import os
import subprocess
import sys
import tempfile
import time

PRESETS = ("dyna-maze", "blocking-maze", "shortcut-maze")
COMMANDS = [
    "--help",
    "train Taxi-v4",
    *(f"run {preset}" for preset in PRESETS),
    *(f"run {preset} --set seeds=1000 --json" for preset in PRESETS),
]


def seconds(command, folder):
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "dynaloop", *command.split()],
        cwd=folder,
        env=os.environ | {"NUMBA_CACHE_DIR": folder},
        capture_output=True,
        check=True,
    )
    return time.perf_counter() - began


with tempfile.TemporaryDirectory() as folder:
    for command in COMMANDS:
        first, *later = (seconds(command, folder) for _ in range(4))
        print(f"{command}: first {first:.1f} s, then {min(later):.1f} s")
