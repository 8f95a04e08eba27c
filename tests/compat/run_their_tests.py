"""`python run_their_tests.py MODELS REPORT`, in llama-cpp-python's source: runs its tests on us.

MODELS is JSON, and gives the file that stands in for each repository that they download from.
"""

import json
import sys

import huggingface_hub
import pytest

import surefoot


def stand_in(repo_id, filename):
    return json.loads(sys.argv[1]).get(repo_id) or pytest.skip(f"Nothing stands in for {repo_id}")


if __name__ == "__main__":
    surefoot.install_as_llama_cpp()
    huggingface_hub.hf_hub_download = stand_in
    pytest.main(["tests", "-p", "no:cacheprovider", "--tb=short", f"--junitxml={sys.argv[2]}"])
