"""Running a policy's exported Python and C side by side."""

import ctypes
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

import dynaloop as dl

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


class Exports:
    """Both files of a policy, after they have passed their own test vectors."""

    def __init__(self, policy, folder):
        for name in ("my policy.py", "my policy.c"):
            dl.export(policy, folder / name)
        subprocess.run([sys.executable, "-I", "-S", folder / "my policy.py"], check=True)
        flags = ["-std=c99", "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"]
        subprocess.run(
            ["cc", *flags, folder / "my policy.c", "-o", folder / "p.so", "-lm"], check=True
        )
        self.python, self.c = runpy.run_path(folder / "my policy.py"), ctypes.CDLL(folder / "p.so")
        assert self.c.my_policy_self_test() == 0
        self.policy, self.state = self.python["Policy"](), ctypes.create_string_buffer(65536)
        self.reset()

    def reset(self):
        self.policy.reset()
        self.c.my_policy_reset(self.state)

    def step_masked(self, values, mask, flat_mask):
        given, result = np.array(values, float), np.zeros(len(self.python["GIVES"]))
        flags = np.array(flat_mask, float)
        length = ctypes.c_long(len(flags))
        failed = self.c.my_policy_step_masked(
            self.state, given.ctypes, flags.ctypes, length, result.ctypes
        )
        if failed:
            with pytest.raises(ValueError, match="mask"):
                self.policy.step(values, mask)
            return None
        assert self.policy.step(values, mask) == pytest.approx(result, rel=1e-12, abs=1e-12)
        return result

    def step(self, values):
        given, result = np.array(values, float), np.zeros(len(self.python["GIVES"]))
        self.c.my_policy_step(self.state, given.ctypes, result.ctypes)
        assert self.policy.step(values) == pytest.approx(result, rel=1e-12, abs=1e-12)
        return result
