"""Free-run error and time of `fit`, beside SysIdentPy's on the same data.

Usage: python benchmarks/log_models.py public|generated|million [PYTHON_WITH_SYSIDENTPY]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import dynaloop as dl
from dynaloop.core.store import to_json
from dynaloop.data.log import Layout, read_log

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from plants import KINDS, Plant
from rigs import PUBLIC_LOGS, SHARED

UNSEEN_SEEDS = range(1000, 1010)  # not used while the defaults were chosen


def peer(train, test, warmup):
    """SysIdentPy's simulation of the test data, and its processor seconds."""
    if len(sys.argv) < 3:
        return np.full_like(test[1], np.nan), np.nan
    script = Path(__file__).with_name("log_models_peer.py")
    job = to_json({"train": train, "test": test, "warmup": warmup})
    simulated, seconds = json.loads(
        subprocess.check_output([sys.argv[2], script], input=job, text=True)
    )
    return np.array(simulated), seconds


def command(*arguments):
    """The JSON of `dynaloop fit` from a cold start, and its processor seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-m", "dynaloop", "fit", *arguments, "--json"]
        summary = json.loads(subprocess.check_output(line, cwd=folder))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return summary, sum(after[:2]) - sum(before[:2])


def rmse(missed):
    with np.errstate(all="ignore"):
        return np.sqrt(np.mean(missed**2, axis=0))


def public():
    for name, (*files, options) in PUBLIC_LOGS.items():
        train, test = (SHARED / f"{file}.csv" for file in files)
        flags = [
            f"--{key.replace('_', '-')}={','.join(value) if isinstance(value, list) else value}"
            for key, value in options.items()
        ]
        summary, cold = command(train, "--test", test, *flags)
        errors, times = [], []
        for seed in range(10):
            start = time.process_time()
            errors.append(
                [*dl.fit(train, test=test, seed=seed, **options).summary["test_rmse"].values()]
            )
            times.append(time.process_time() - start)
        arrays = []
        for path, prefix in ((train, ""), (test, "test_")):
            names = (options.get(prefix + role, options[role]) for role in ("inputs", "outputs"))
            log = read_log(path, Layout(*names, dt=options.get("dt"))).on_grid(summary["dt"])
            arrays.append((log.inputs, log.outputs))
        simulated, seconds = peer(*arrays, summary["warmup"])
        print(
            f"{name}: {summary['model']} {np.array(errors[0])}, over 10 seeds "
            f"{np.min(errors, 0)} to {np.max(errors, 0)}; {np.median(times):.1f} s, "
            f"{cold:.1f} s as a command. SysIdentPy "
            f"{rmse((simulated - arrays[1][1])[summary['warmup'] :])} in {seconds:.1f} s",
            flush=True,
        )


def generated():
    print("Error against the noiseless output, in % of its standard deviation: median, worst")
    for kind in KINDS:
        rows = []
        for seed in UNSEEN_SEEDS:
            plant = Plant(kind, seed)
            train, test = plant.log(), plant.log()
            start = time.process_time()
            ours = dl.fit(train, inputs="u", outputs="y", test=test).details["test"]["simulated"][0]
            seconds = time.process_time() - start
            theirs, slow = peer(
                *((each["u"][:, None], each["y"][:, None]) for each in (train, test)), 20
            )
            errors = [
                100 * rmse((np.ravel(each) - test["true"])[20:]) / test["true"].std()
                for each in (ours, theirs)
            ]
            rows.append([*errors, seconds, slow])
        middle, worst = np.median(rows, axis=0), np.max(rows, axis=0)
        print(
            f"{kind}: {middle[0]:.1f}, {worst[0]:.1f} in {middle[2]:.1f} s. "
            f"SysIdentPy {middle[1]:.1f}, {worst[1]:.1f} in {middle[3]:.1f} s",
            flush=True,
        )


def million():
    for kind in ("lags", "valve"):
        log = Plant(kind, 1000).log(1_000_000)
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            np.savetxt(
                file.name, np.column_stack([*log.values()]), "%.8g", ",", header=",".join(log)
            )
            summary, seconds = command(file.name, "--inputs=u", "--outputs=y")
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        error, noise = summary["held_out_rmse"]["y"], np.std(log["y"] - log["true"])
        print(f"{kind}: {seconds:.1f} s, {peak:.0f} MB; error {error:.3g}, noise {noise:.3g}")


np.set_printoptions(precision=3)
{"public": public, "generated": generated, "million": million}[sys.argv[1]]()
