"""pip builds Surefoot for itself, and the result runs outside the checkout."""

import pytest
from distributions import ROOT, SDIST, TRY_WHEEL, built, install_in_new_venv, run

pytestmark = pytest.mark.full


def test_from_the_sdist(real_model, tmp_path):
    programs = install_in_new_venv(tmp_path, "--no-cache-dir", built(SDIST))
    assert run(programs / "python", TRY_WHEEL, real_model).startswith("Paris.\ncpu ")


def test_from_a_git_url(real_model, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout")
    programs = install_in_new_venv(tmp_path, "--no-cache-dir", f"git+{ROOT.as_uri()}")
    assert run(programs / "python", TRY_WHEEL, real_model).startswith("Paris.\ncpu ")
