"""The bytes that `surefoot bench` says a token reads, against the checkpoints' shapes."""

import json

import pytest
from cli_process import surefoot

from support.family_files import family_gguf
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot.errors import InvalidArgumentError
from surefoot.native.context import ContextSettings
from surefoot.native.forecast import cache_bytes_per_token
from surefoot.store.opening import open_model_file

POSITION = 2 * 2 * 32 * 2  # Keys and values of 2 heads of 32, in F16.
WINDOW = 40
# In F32: the last 3 inputs of 2 + 2 + 6 heads' convolutions, and a square for each of 6 heads.
STATE = 4 * (3 * 10 * 32 + 6 * 32 * 32)


@pytest.mark.parametrize(
    ("family", "length", "expected"),
    [
        ("qwen3", 100, 2 * 100 * POSITION),
        ("gemma3", 30, 6 * 30 * POSITION),
        ("gemma3", 100, (5 * WINDOW + 100) * POSITION),
        # Its last two layers borrow caches, and its full layers have heads of 64.
        ("gemma4", 100, (3 * WINDOW + 2 * 2 * 100) * POSITION),
        ("deepseek-v3", 100, 2 * 100 * (64 + 32) * 2),  # A latent and the part that RoPE turns.
        ("lfm3", 100, 2 * 6 * 64 * 4 + (WINDOW + 100) * POSITION),
        ("qwen35", 100, 3 * STATE + 2 * 100 * POSITION),
    ],
)
def test_windows_bound_the_cache_and_states_count(family, length, expected):
    with open_model_file(family_gguf(family)) as file:
        assert cache_bytes_per_token(file, ContextSettings(), length - 4, 8) == expected


def test_an_empty_sequence_is_refused():
    with open_model_file(family_gguf("qwen3")) as file, pytest.raises(InvalidArgumentError):
        cache_bytes_per_token(file, ContextSettings(), 0, 0)


def test_the_rate_counts_the_cache_as_the_flags_make_it():
    flags = ["-p", 96, "-n", 8, "-r", 1, "--cache-type-k", "q8_0", "--cache-type-v", "q8_0"]
    flags += ["--override-kv", "gemma3.attention.sliding_window=int:20", "--json"]
    report = json.loads(surefoot("bench", family_gguf("gemma3"), *flags).output)
    assert report["cache_bytes_per_token"] == (5 * 20 + 100) * POSITION * 34 // 64
    read = report["weight_bytes_per_token"] + report["cache_bytes_per_token"]
    rate = read * report["generation_tokens_per_second"] / 1e9
    assert report["read_gb_per_second"] == pytest.approx(rate)


def test_an_adapter_counts_among_the_weights(tmp_path):
    model = TinyModel("F32", SMALL)
    adapter = TinyAdapter(model, ["blk.0.ffn_up.weight"])
    command = ["bench", model.write(tmp_path / "model.gguf"), "-p", 4, "-n", 1, "-r", 1, "--json"]
    plain, adapted = (
        json.loads(surefoot(*command, *flags).output)["weight_bytes_per_token"]
        for flags in ([], ["--lora", adapter.write(tmp_path / "adapter.gguf")])
    )
    assert adapted - plain == sum(tensor.values().nbytes for tensor in adapter.tensors.values())
