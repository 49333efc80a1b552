"""Time and peak memory of every feature through each interface, cold and warm, at three sizes.

*Cold* is the small size with nothing compiled yet; compiling does not depend on size. After it, a
command is a new process each time, while Python and the lab go on in the same one. The inputs are
in `breadth_inputs.py`. Needs Linux, whose /proc gives the memory. A command's is that of its
largest process. On a busy machine, pin it to one core and pass `--cpu` to count CPU time, which is
then close to the wall time of an idle one.

    python benchmarks/breadth.py [--cpu] [FEATURE ...]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, Request, build_opener

from breadth_inputs import FEATURES, SCALES

HERE = Path(__file__).resolve().parent
COMMAND = [sys.executable, "-m", "dynaloop"]
ROUNDS = (SCALES[0], *SCALES)


def clock(server=None):
    """Seconds on the wall, or else of CPU: this process's, its ended children's and a server's."""
    if "BREADTH_CPU" not in os.environ:
        return time.perf_counter()
    ticks = sum(map(int, ticks_of(server.pid))) if server else 0
    return time.process_time() + sum(os.times()[2:4]) + ticks / os.sysconf("SC_CLK_TCK")


def ticks_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().split()[13:15]


def peak(pid="self"):
    """Megabytes, since the last time of asking."""
    status = Path(f"/proc/{pid}/status").read_text()
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def timed_process(arguments, **options):
    began = clock()
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, **options) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{arguments} failed"
    return clock() - began, usage.ru_maxrss / 1024


def with_cache(name):
    folder = os.path.abspath(f"cache-{name}")
    return os.environ | {"NUMBA_CACHE_DIR": folder, "XDG_CACHE_HOME": folder}


def through_command(name):
    for number, scale in enumerate(ROUNDS):
        words = FEATURES[name].command(scale).format(out=f"{name}-{number}").split()
        yield timed_process([*COMMAND, *words], env=with_cache(f"{name}-command"))


def in_this_process(name):
    for scale in ROUNDS:
        peak()
        began = clock()
        import dynaloop as dl

        FEATURES[name].python(dl, scale)
        print(json.dumps([clock() - began, peak()]))


def helper(call, **options):
    """Runs elsewhere, to keep this process small: a child's peak memory starts at its parent's."""
    script = f"import sys; sys.path.append({str(HERE)!r}); from breadth import *; {call}"
    return subprocess.check_output([sys.executable, "-c", script], text=True, **options)


def through_python(name):
    lines = helper(f"in_this_process({name!r})", env=with_cache(f"{name}-python")).splitlines()
    return map(json.loads, lines)


def through_lab(name):
    began, arguments = clock(), [*COMMAND, "lab", "--no-browser", "--port", "0"]
    options = {"stdout": subprocess.PIPE, "text": True, "env": with_cache(f"{name}-lab")}
    with subprocess.Popen(arguments, **options) as server:
        address = re.search(r"http://\S+(?=/)", server.stdout.readline())[0]

        def post(path, body):
            headers = {"content-type": "application/json"}
            request = Request(f"{address}/api/{path}", json.dumps(body).encode(), headers)
            with build_opener(ProxyHandler({})).open(request) as reply:
                return reply.read()

        try:
            for number, scale in enumerate(ROUNDS):
                if number == 1:
                    wait_until_idle(server.pid)  # it compiles its other agents unasked
                began = clock(server) if number else began
                FEATURES[name].lab(post, scale)
                yield clock(server) - began, peak(server.pid)
        finally:
            server.kill()


def wait_until_idle(pid):
    ticks, before = None, ()
    while ticks != before:
        time.sleep(0.3)
        before, ticks = ticks, ticks_of(pid)


def starting():
    rivals = {
        "import gymnasium": [sys.executable, "-c", "import gymnasium"],
        "import dynaloop": [sys.executable, "-c", "import dynaloop"],
        "dynaloop --help": [*COMMAND, "--help"],
        "dynaloop train Taxi-v4": [*COMMAND, "train", "Taxi-v4"],
    }
    options = {"env": with_cache("starting")}
    rounds = [[timed_process(words, **options)[0] for words in rivals.values()] for _ in range(6)]
    first, later = rounds[0], [median(column) for column in zip(*rounds[1:], strict=True)]
    print("| Starting | First | Median of the next five | Times `import gymnasium` |")
    print("|---|---|---|---|")
    for name, cold, warm in zip(rivals, first, later, strict=True):
        print(f"| `{name}` | {cold:.2f} s | {warm:.2f} s | {warm / later[0]:.2f} |")
    print(flush=True)


def main(names):
    if unknown := set(names) - {"starting", *FEATURES}:
        sys.exit(f"Unknown feature {min(unknown)}. Choose from: starting, {', '.join(FEATURES)}.")
    if "starting" in names:
        starting()
    print("| Feature (usual size) | Through | Cold | A tenth | Usual | Ten times |")
    print("|---|---|---|---|---|---|")
    interfaces = {"python": through_python, "command": through_command, "lab": through_lab}
    for name in filter(FEATURES.get, names):
        helper(f"[FEATURES[{name!r}].prepare(scale) for scale in SCALES]")
        for interface, measure in interfaces.items():
            if hasattr(FEATURES[name], interface):
                cells = [f"{seconds:.2f} s, {size:.0f} MB" for seconds, size in measure(name)]
                title = f"{name} ({FEATURES[name].__doc__})"
                print(f"| {title} | {interface} | {' | '.join(cells)} |", flush=True)
    print(f"\n{sum(os.times()[:4]) / 60:.1f} CPU-minutes in all, on {os.cpu_count()} cores")


if __name__ == "__main__":
    if "--cpu" in sys.argv:
        sys.argv.remove("--cpu")
        os.environ["BREADTH_CPU"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(sys.argv[1:] or ["starting", *FEATURES])
