import importlib
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def benchmark_module(monkeypatch):
    """Imports a file of benchmarks/. Their names are too plain to leave for other tests to meet."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    yield importlib.import_module
    for name, module in list(sys.modules.items()):
        if (BENCHMARKS / f"{name}.py").exists() and Path(module.__file__).parent == BENCHMARKS:
            del sys.modules[name]
