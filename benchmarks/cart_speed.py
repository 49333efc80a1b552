"""Time the cart experiment: warm in this process, and cold as a command."""

import subprocess
import sys
import tempfile
import time
from statistics import median

from dynaloop.core.store import to_json
from dynaloop.runs.run import run_recipe
from dynaloop.workflows.cart.cart import Recipe, rehearse_on_cart


def milliseconds(work, *arguments, **keywords):
    start = time.perf_counter()
    work(*arguments, **keywords)
    return 1000 * (time.perf_counter() - start)


def as_the_lab_does(recipe):
    result = run_recipe(recipe)
    return to_json([result.summary, result.details])


as_the_lab_does(Recipe(horizon=2))
print("horizon  first ms  median ms  with surfaces and JSON, ms")
for horizon in (5, 15, 150):
    recipe = Recipe(horizon=horizon, quadratic_drag=0.6)
    times = [milliseconds(rehearse_on_cart, recipe) for _ in range(21)]
    whole = median(milliseconds(as_the_lab_does, recipe) for _ in range(9))
    print(f"{horizon:7} {times[0]:9.1f} {median(times):10.1f} {whole:10.1f}")

with tempfile.TemporaryDirectory() as folder:
    for flags in (["--json"], []):
        command = [sys.executable, "-m", "dynaloop", "run", "cart", *flags]
        options = {"cwd": folder, "check": True, "capture_output": True}
        cold = median(milliseconds(subprocess.run, command, **options) for _ in range(5))
        print(f"{' '.join(command[2:])}: {cold / 1000:.2f} s")
