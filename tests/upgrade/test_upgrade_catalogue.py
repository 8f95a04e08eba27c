"""What the last release downloaded and converted is listed, runs, and can be removed."""

import os
import subprocess
import sys

import pytest

from support.catalogue import empty_catalogue
from support.hf_models import make_llama_folder
from surefoot import Llama
from surefoot.store import catalog

pytestmark = pytest.mark.full

SCRIPT = """
import surefoot
from surefoot.store import resolve_model
assert surefoot.__version__ == "0.1.0"
for name in ("acme/m", "acme/m:Q8_0", "acme/tiny", "checkpoint"):
    resolve_model(name, progress=False)
"""


def test_its_downloads_are_in_the_catalogue(tmp_path, tiny_path):
    if not (released := os.environ.get("SUREFOOT_RELEASED")):
        pytest.skip("SUREFOOT_RELEASED is not set")
    with empty_catalogue(tmp_path) as world:
        weights = tiny_path.read_bytes()
        world.hub.publish("acme/m", {"m-Q4_K_M.gguf": weights, "m-Q8_0.gguf": weights + b"\0"})
        world.hub.publish("acme/tiny", make_llama_folder(world.work / "checkpoint"))
        variables = os.environ | {"PYTHONPATH": released}
        subprocess.run([sys.executable, "-c", SCRIPT], env=variables, check=True)
        world.hub.requests.clear()

        names = [entry.name for entry in catalog.entries()]
        assert names == ["acme/m", "acme/m:Q8_0", "acme/tiny"]
        for name in names:
            Llama(name, n_threads=1).close()
            assert catalog.remove(name).foreign == []
        (conversion,) = catalog.leftovers()
        assert catalog.remove_conversions(conversion.name).freed
        assert world.held() == world.hub.requests == []
