import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "python/examples"))


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("STILLVOX_DEVICE", "cpu")
