import math

import pytest

from dynaloop.agents import checkpoint


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def eager(monkeypatch):
    """Snapshots are taken at every chance, as they are in a run whose steps are slow."""
    monkeypatch.setattr(checkpoint, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "LARGEST_SHARE", math.inf)
