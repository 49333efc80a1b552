"""Exported C beside C++ and Arduino's names, and on a simulated AVR, whose double has 32 bits."""

import shutil
import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from plants import Plant

import dynaloop as dl

SAVED = Path(__file__).parents[1] / "saved"
STRICT = ["-Wall", "-Wextra", "-Werror"]
ARDUINO = """
#define LOW 0
#define HIGH 1
#define INPUT 0
#define OUTPUT 1
#define CHANGE 1
#define DEFAULT 1
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
const int ROWS = 4, READINGS = 10, KP = 2; /* a sketch's own */
"""
ON_AVR = """
#include <avr/interrupt.h>
#include <avr/sleep.h>
#include "policy.c"
int main(void) {
    UCSR0B = 1 << TXEN0;
    for (const char *text = policy_self_test() ? "failed\\n" : "passed\\n"; *text; text++) {
        while (!(UCSR0A & 1 << UDRE0)) continue;
        UDR0 = *text;
    }
    cli();
    sleep_mode();
}
"""


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"there is no {' or '.join(missing)}")


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def policies():
    log = Plant("lags", 0).log(400)
    pressure = 101_325 + 50 * log["y"] / np.std(log["y"])  # far from zero, so rounding shows
    fitted = dl.fit({"u": log["u"], "y": pressure}, inputs="u", outputs="y")
    return {
        "controller": SAVED / "improve",
        "pressure": dl.improve(fitted, fitted.goal | {"policy": "linear"}),
        "decisions": SAVED / "improve-discrete",
        "table": dl.Dyna(gym.make("FrozenLake-v1"), seed=0).learn(500),
        "network": SAVED / "agent-neural-1.safetensors",
    }


@needs("cc", "c++")
def test_all_kinds_build_as_cpp_in_one_sketch_and_link_with_c(policies):
    for name, policy in policies.items():
        dl.export(policy, f"{name}.c")
    includes = "".join(f'#include "{name}.c"\n' * 2 for name in policies)
    tests = " + ".join(f"{name}_self_test()" for name in policies)
    Path("sketch.cpp").write_text(f"{ARDUINO}{includes}int main() {{ return {tests}; }}\n")
    only_declared = [f"-D{name.upper()}_DECLARATIONS_ONLY" for name in policies]
    run("cc", "-c", *(f"{name}.c" for name in policies))
    for more in ([], [*only_declared, *(f"{name}.o" for name in policies)]):
        run("c++", *STRICT, "-pedantic", "sketch.cpp", *more, "-o", "sketch")
        run("./sketch")


@needs("avr-gcc", "simavr")
@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize("name", ["controller", "pressure", "decisions", "table", "network"])
def test_the_self_test_passes_on_an_avr_and_can_fail_there(policies, name, language):
    def outcome():
        flags = ["-mmcu=atmega2560", "-Os", *STRICT, "-x", language]
        run("avr-gcc", *flags, "main.c", "-o", "main.elf", "-lm")
        return run("simavr", "-m", "atmega2560", "-f", "16000000", "main.elf")

    dl.export(policies[name], "policy.c")
    Path("main.c").write_text(ARDUINO + ON_AVR)
    assert "passed" in outcome()
    if "POLICY_KP[i][j] *" in (code := Path("policy.c").read_text()):
        Path("policy.c").write_text(code.replace("POLICY_KP[i][j] *", "1.05 * POLICY_KP[i][j] *"))
        assert "failed" in outcome()
