"""The package as editors, type checkers and `import` see it."""

import importlib
import pkgutil
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

import dynaloop as dl


def test_no_public_name_shadows_a_module():
    for module in pkgutil.walk_packages(dl.__path__, "dynaloop."):
        if not module.name.endswith("__main__"):
            imported = importlib.import_module(module.name)
            assert reduce(getattr, module.name.split(".")[1:], dl) is imported
    assert all(callable(getattr(dl, name)) for name in dl.__all__)


def test_mypy_sees_the_type_of_every_public_name(tmp_path):
    pytest.importorskip("mypy")
    results = ["dl.Dyna()", "dl.load('')", "dl.fit('').model", "dl.improve('', '').controller"]
    shown = [*(f"dl.{name}" for name in dl.__all__), *results]
    program = "import dynaloop as dl\n" + "".join(f"reveal_type({each})\n" for each in shown)
    (file := tmp_path / "uses.py").write_text(program)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", file]
    said = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    types = re.findall(r'Revealed type is "(.*)"', said.stdout)
    assert len(types) == len(shown) and not said.returncode, said.stdout
    assert [name for name, seen in zip(shown, types, strict=True) if seen.endswith("Any")] == []
