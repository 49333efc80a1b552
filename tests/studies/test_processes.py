"""Sweeps in real worker processes, and on a Dask cluster on loopback."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath

import psutil
import pytest
from distributed import LocalCluster

import dynaloop as dl
from dynaloop.runs.studies import cluster
from dynaloop.runs.workers import TimedOut, in_processes

LEVER = {"kind": "train", "env": "lever.py:Lever", "steps": 20, "episodes": 2}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def cell_files(folder):
    files = Path(folder, "cells").glob("*/*")
    return {
        path.relative_to(folder): path.read_bytes() for path in files if path.stem != "versions"
    }


def test_errors_and_crashes_are_reported_and_the_rest_go_on(command):
    line = "sweep lever.py:Lever --set steps=20 --grid env_args.trouble=dies,raises,'' --out s"
    with pytest.raises(SystemExit, match="2 of the cells failed"):
        command(f"{line} --workers 1")
    table = Path("s/results.csv").read_text().splitlines()
    assert "The process died (Killed)" in table[1]
    assert "RuntimeError: =the cable fell out" in table[2]
    assert '"finished"' in table[3]
    assert "the cable fell out" in Path("s/report.html").read_text()
    assert any("lever.py" in path.read_text() for path in Path("s").glob("cells/*/error.txt"))
    Path("mended").touch()
    cells = command(f"{line} --workers 1 --json")["cells"]
    assert cells == {"total": 3, "finished": 3, "failed": 0}
    assert not any(Path("s").glob("cells/*/error.txt"))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_leaves_no_worker_and_goes_on(stop, command, ran):
    line = "sweep lever.py:Lever --set steps=20 --grid env_args.trouble='',hangs --json --out s"
    program = (
        "import signal as s; s.signal(s.SIGINT, s.default_int_handler); import dynaloop.__main__"
    )
    source = {"PYTHONPATH": str(Path(dl.__file__).parents[1])}
    arguments = [sys.executable, "-c", program, *line.split(), "--workers", "1"]
    with subprocess.Popen(arguments, env=os.environ | source) as sweep:
        try:
            (note,) = wait_for(lambda: list(Path().glob("pid-*")))
            with pytest.raises(SystemExit, match="Another run is using s"):
                command(line)
        finally:
            sweep.send_signal(stop)
    wait_for(lambda: is_gone(int(note.name[4:])))
    assert Path("s/results.csv").exists() == (stop == signal.SIGINT)
    Path("mended").touch()
    resumed = command(line)
    assert len(ran) == 1
    assert resumed["rows"] == command(line + "2")["rows"]


def test_two_workers_and_a_cluster_that_loses_one_give_the_same_files(tmp_path):
    Path("bonus.txt").write_text("3")
    recipe = LEVER | {"env_args": {"bonus_file": str(tmp_path / "bonus.txt"), "pause": 0.002}}
    grid = {"epsilon": [0, 0.5], "seed": [0, 1, 2, 3]}
    local = dl.sweep(recipe, grid, workers=2, out="local")
    assert local["cells"]["finished"] == 8
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    quiet = {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, **options, **quiet) as dask:
        victim = dask.workers[0].pid

        def trouble():
            wait_for(lambda: any(Path("remote").glob("cells/*/result.json")))
            for name in ("lever.py", "prices.py", "bonus.txt"):  # workers have only their copies
                Path(name).unlink()
            os.kill(victim, signal.SIGKILL)

        with ThreadPoolExecutor() as pool:
            troubled = pool.submit(trouble)
            remote = dl.sweep(recipe, grid, cluster=dask.scheduler_address, out="remote")
            troubled.result()
    assert remote["rows"] == local["rows"]
    assert cell_files("remote") == cell_files("local")


def test_hung_cells_are_stopped_at_their_time_limit(command):
    line = "sweep lever.py:Lever --grid env_args.trouble=hangs,silent --cell-timeout 2 --out s"
    with pytest.raises(SystemExit, match="2 of the cells failed"):
        command(line)
    assert Path("s/results.csv").read_text().count("stopped after 2 seconds") == 2
    assert all(is_gone(int(note.name[4:])) for note in Path().glob("pid-*"))


def test_a_worker_goes_on_after_a_job_that_hung():
    outcomes = dict(in_processes(time.sleep, [600, 0], 1, 2))
    assert isinstance(outcomes[600], TimedOut)
    assert outcomes[0] is None


@pytest.mark.parametrize("bonus", [r"C:\lab\data\b.txt", r"data\b.txt", r"\\nas\lab\b.txt"])
def test_a_worker_finds_the_files_of_a_windows_client(bonus):
    contents = {rf"C:\lab\{name}": Path(name).read_bytes() for name in ("lever.py", "prices.py")}
    contents[str(PureWindowsPath(r"C:\lab", bonus))] = b"100"
    payload = cluster._Payload(contents, pickle.dumps({}), [r"C:\lab"])
    world = {"env": r"C:\lab\lever.py:Lever", "env_args": {"bonus_file": bonus}}
    try:
        files = cluster._on_worker(json.dumps(["mine", LEVER | world, r"C:\lab", None]), payload)
    finally:
        cluster._leave("mine")
    result = json.loads(files["result.json"])
    assert result["agents"]["dyna"]["measured_return"]["mean"] == pytest.approx(101, abs=1)
    assert result["recipe"] | world == result["recipe"]


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [("distributed", "sweep cart --cluster unused", "dask"), ("mujoco", "train Ant-v5", "mujoco")],
)
def test_a_missing_extra_names_its_install_command(module, line, extra, command, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match=rf'pip install "dynaloop\[{extra}\]"'):
        command(line)
