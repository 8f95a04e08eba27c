"""The examples in the manual run, on a real model."""

import re
import subprocess
import sys

import pytest

from support.shared_data import REPOSITORY
from support.sizes import full

PAGES = ["api.md", "chat.md", "structured-output.md", "embeddings.md", "migrating.md"]

# Each page takes these for granted.
PREAMBLE = """
import sys, surefoot
MODEL = sys.argv[1]
llm = surefoot.Llama(MODEL, seed=0)
"""


@pytest.mark.parametrize("page", [*PAGES, full("vision.md")])
def test_a_page(smollm_f16, tmp_path, page):
    text = (REPOSITORY / "docs" / page).read_text(encoding="utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert examples
    (program := tmp_path / "examples.py").write_text("\n".join([PREAMBLE, *examples]), "utf-8")
    finished = subprocess.run(
        [sys.executable, program, smollm_f16], cwd=tmp_path, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
