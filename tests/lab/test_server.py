"""The server's limits, and tabs that share it."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest

from dynaloop.core.errors import DynaloopError
from dynaloop.lab.race import Race
from dynaloop.lab.races import IDLE_SECONDS, MAX_RACES, RaceGoneError, Races
from dynaloop.lab.server import LOOPBACK, listen
from dynaloop.lab.setups import MazeSetup, Stroke, story

SETUP = story("dyna-maze")["setup"]


@pytest.fixture(scope="module")
def client(lab):
    with httpx.Client(base_url=f"{lab}/api/", timeout=120, trust_env=False) as client:
        yield client


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "localhost.other.example"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_foreign_hosts_and_origins_are_refused(client, lab, headers):
    assert client.post("cart", json={}, headers=headers).status_code == 403
    assert client.get(f"{lab}/", headers=headers).status_code == 403


def test_localhost_is_welcome(client, lab):
    host = f"localhost:{urlsplit(lab).port}"
    assert client.post(
        "cart", json={}, headers={"host": host, "origin": f"http://{host}"}
    ).is_success


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("cart", {"updates": 41}, "40"),
        ("cart/export", {"updates": 41}, "40"),
        ("cart", {"horizon": 10_000}, "horizon"),
        ("cart", {"surface_points": 201}, "Unknown setting"),
        ("cart", [1], "JSON object"),
        ("races", SETUP | {"a": {"agent": "dyna-q", "planning_steps": 10**6}}, "planning_steps"),
        ("races", SETUP | {"a": {"agent": "dynaq"}}, "Did you mean 'dyna-q'"),
        ("races", SETUP | {"layout": "S" + "." * 30 + "G"}, "20 cells a side"),
        ("races", SETUP | {"layout": "S.."}, "no goal"),
        ("races", SETUP | {"later_layout": "S.G"}, "same size"),
        ("races/NAME/advance", {"steps": 10**9}, "500"),
        ("races/NAME/paint", {"cells": [54], "mark": "#"}, "no cell 54"),
        ("races/NAME/tune", {"alpha": 2}, "alpha"),
        ("races/NAME/tune", {"seed": 2}, "new race"),
        ("races/NAME/export", {}, "not begun"),
    ],
)
def test_a_bad_request_is_explained_and_loses_nothing(client, path, body, named):
    started = client.post("races", json=SETUP).json()
    refused = client.post(path.replace("NAME", started["name"]), json=body)
    assert refused.status_code == 400
    assert named in refused.json()["error"]
    after = client.post(f"races/{started['name']}/advance", json={"steps": 0})
    assert after.json() == started["frame"]


def test_a_large_request_is_refused(client):
    assert client.post("cart", json={"collection": "x" * 20_000}).status_code == 413
    assert client.post("cart", content=iter([b"{}"])).status_code == 413  # of no stated length


def test_thirty_tabs_at_once_each_get_their_own_race(client):
    def as_a_tab(seed):
        name = client.post("races", json=SETUP | {"seed": seed}).json()["name"]
        for turn in range(10):
            if turn == 5:
                client.post(f"races/{name}/paint", json={"cells": [seed], "mark": "#"})
            frame = client.post(f"races/{name}/advance", json={"steps": 200}).json()
        client.post(f"races/{name}/close")
        assert client.post(f"races/{name}/advance", json={"steps": 1}).status_code == 410
        return [side["q"] for side in frame["sides"].values()]

    def alone(seed):
        race = Race(MazeSetup.checked(SETUP | {"seed": seed}))
        race.advance(1000)
        race.paint(Stroke(cells=[seed], mark="#"))
        race.advance(1000)
        return [agent.q_table.ravel().tolist() for agent in race.agents.values()]

    with ThreadPoolExecutor(30) as pool:
        assert list(pool.map(as_a_tab, range(30))) == list(map(alone, range(30)))


def test_idle_races_expire_and_busy_ones_are_never_pushed_out():
    now = 0
    races = Races(clock=lambda: now)
    busy, idle, *_ = [races.add(number) for number in range(MAX_RACES)]
    now = IDLE_SECONDS - 1
    with pytest.raises(DynaloopError, match="Close a few tabs"):
        races.add("one too many")
    with races.using(busy):
        now = IDLE_SECONDS + 1
    races.add("now there is room")
    with races.using(busy) as race:
        assert race == 0
    with pytest.raises(RaceGoneError), races.using(idle):
        pass


def test_it_listens_on_loopback_without_delay():
    with listen(0) as listener:
        assert listener.getsockname()[0] == LOOPBACK == "127.0.0.1"
        assert listener.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_busy_port_is_explained(lab):
    command = [sys.executable, "-m", "dynaloop", "lab", "--port", str(urlsplit(lab).port)]
    done = subprocess.run([*command, "--no-browser"], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Port")
    assert "--port 0" in done.stderr
