import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "python/examples"), str(ROOT / "python/tests")]


def run_script(path, *arguments, cwd=None, **variables):
    """Runs it in a process of its own, which must end well."""
    command = [sys.executable, ROOT / path, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("STILLVOX_DEVICE", "cpu")
