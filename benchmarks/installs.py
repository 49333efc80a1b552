"""Install dynaloop as users do, and run it from outside the checkout.

    python benchmarks/installs.py PYTHON...

For each interpreter it installs a wheel built here, and the last commit through `git+file://`. It
needs uv. The read-only runs use a read-only mount, since root ignores permission bits, and so need
Linux with `unshare`.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

ROOT = Path(__file__).parents[1].resolve()
COMMANDS = [
    "train FrozenLake-v1 --steps 1000",
    "train Pendulum-v1 --steps 100 --set episodes=2",
    "run cart",
    "fit rig.csv --inputs power --outputs temperature",
    "sweep FrozenLake-v1 --grid gamma=0.9,0.99 --set steps=300 --seeds 2",
    "compare runs/FrozenLake-v1-sweep --fresh-seeds 2",
]
NEEDS_EXTRA = {
    "dask": "sweep cart --cluster 127.0.0.1:0",  # it stops at the import, before any connection
    "mujoco": "train Hopper-v5",
    "tensorboard": "train FrozenLake-v1 --steps 10 --tensorboard",
}


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done


def write_log(path):
    temperature, lines = 20.0, ["time,power,temperature"]
    for step in range(400):
        power = (0, 60, 20, 90, 40)[step // 40 % 5]
        lines.append(f"{step},{power},{temperature + 0.05 * (step * 7 % 5 - 2):.2f}")
        temperature += (20 + 0.5 * power - temperature) / 12
    path.write_text("\n".join(lines))


def visit_lab(program, options):
    with subprocess.Popen(
        [*program, "lab", "--port", "0", "--no-browser"], stdout=subprocess.PIPE, **options
    ) as lab:
        try:
            url = re.search(r"http://\S+/", lab.stdout.readline().decode())[0]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def ask(path, body=None):
                data = None if body is None else json.dumps(body).encode()
                headers = {"Content-Type": "application/json"}
                return opener.open(urllib.request.Request(url + path, data, headers)).read()

            for page in ("", "cart/"):
                for asset in re.findall(r'(?:href|src)="/([^"]+)"', ask(page).decode()):
                    ask(asset)
            story = next(iter(json.loads(ask("api/catalogue", {}))["stories"].values()))
            race = json.loads(ask("api/races", story["setup"]))["name"]
            ask(f"api/races/{race}/advance", {"steps": 10})
        finally:
            lab.terminate()


def use(venv, folder, read_only):
    """Run every command in an empty folder, with an empty home."""
    (home := folder / "home").mkdir(parents=True)
    write_log(folder / "rig.csv")
    program = [venv / "bin/dynaloop"]
    if read_only:
        mount = 'mount --bind -o ro "$0" "$0" && ! touch "$0/x" 2>/dev/null && exec "$@"'
        program = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, venv, *program]
    options = {"cwd": folder, "env": {"HOME": str(home), "PATH": os.environ["PATH"]}}
    for command in COMMANDS:
        done = call(*program, *command.split(), **options)
        assert (folder / re.search(r"Report: (.*)", done.stdout)[1]).is_file()
        assert not done.stderr, done.stderr
    visit_lab(program, options)
    for extra, command in NEEDS_EXTRA.items():
        done = subprocess.run([*program, *command.split()], capture_output=True, **options)
        assert f'pip install "dynaloop[{extra}]"'.encode() in done.stderr, done.stderr
    compiled = set((home if read_only else venv).rglob("*.nbc"))
    assert compiled, "Numba cached nothing"
    assert any(home.glob(".cache/dynaloop/jax/*")), "JAX cached nothing"
    stamps = {path: path.stat().st_mtime_ns for path in compiled}
    call(*program, *COMMANDS[0].split(), **options)
    again = (home if read_only else venv).rglob("*.nbc")
    assert stamps == {path: path.stat().st_mtime_ns for path in again}, "Numba compiled again"


def main(pythons):
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        call("uv", "build", "--out-dir", scratch, ROOT)  # the wheel is built from the sdist
        commit = call("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
        sources = {"wheel": next(scratch.glob("*.whl")), "git": f"git+{ROOT.as_uri()}@{commit}"}
        for number, python in enumerate(pythons):
            version = call(python, "--version").stdout.strip()
            for name, source in sources.items():
                venv = scratch / f"{number}-{name}"
                call("uv", "venv", "--python", python, venv)
                call("uv", "pip", "install", "--python", venv, "--compile-bytecode", source)
                for read_only in (True, False):
                    use(venv, scratch / f"{venv.name}-{read_only}", read_only)
                    mode = "read-only" if read_only else "writable"
                    print(f"{version}, {name}, {mode}: ok", flush=True)
            extras = f"{sources['wheel']}[cuda,dask,mujoco,tensorboard]"
            call("uv", "pip", "install", "--python", venv, "--dry-run", extras)
            print(f"{version}: every extra resolves", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
