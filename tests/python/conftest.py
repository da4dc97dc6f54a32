import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Every test runs in a folder of its own, beside copies of the examples and the stored files."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(ROOT / "tests" / "stored", tmp_path / "stored")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "examples")


def shell(command, timeout=120):
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True, errors="replace", timeout=timeout)
