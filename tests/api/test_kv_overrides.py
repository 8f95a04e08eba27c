"""An override does what the same value would do in the file."""

import pickle

import numpy as np
import pytest

from support.decoding import assert_same_bits
from support.scoring import scores_of
from support.tiny_gguf import END_OF_TEXT, SMALL, TinyModel
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.errors import InvalidArgumentError, ModelFileError

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "overrides",
    [
        {"llama.rope.freq_base": 500.0},
        {"llama.rope.freq_base": 500},
        {"llama.rope.dimension_count": np.int64(4)},
        {"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": np.float32(4)},
    ],
    ids=["float", "int for a float", "int", "added"],
)
def test_the_model_changes(tiny_path, tmp_path, overrides):
    plain = {key: np.array(value).item() for key, value in overrides.items()}
    edited = TinyModel("F32", SMALL, metadata=plain).write(tmp_path / "edited.gguf")
    actual = scores_of(tiny_path, kv_overrides=overrides)
    assert_same_bits(actual, scores_of(edited))
    assert not np.allclose(actual, scores_of(tiny_path), atol=0.01)


@pytest.mark.parametrize("vocab_only", [False, True])
def test_the_tokenizer_and_the_metadata_change(tiny_path, vocab_only):
    overrides = {
        "tokenizer.ggml.add_bos_token": True,
        "tokenizer.ggml.eos_token_id": 7,
        "llama.context_length": 256,
        "llama.attention.scale": 0.5,
    }
    llm = Llama(tiny_path, device="cpu", kv_overrides=overrides, vocab_only=vocab_only)
    for each in (llm, pickle.loads(pickle.dumps(llm))):
        assert (each.tokenize("A"), each.token_eos()) == ([END_OF_TEXT, 65], 7)
        assert each.metadata["llama.context_length"] == "256"
        assert vocab_only or each.n_ctx() == 256


def test_a_template_of_any_length(tiny_path):
    template = "{# " + "é" * 500 + " #}{{ messages[0].content }}!"
    llm = Llama(tiny_path, device="cpu", kv_overrides={"tokenizer.chat_template": template})
    llm.create_chat_completion([{"role": "user", "content": "Hi"}], max_tokens=1)
    assert llm.detokenize(llm.eval_tokens) == b"Hi!"


def test_a_file_that_does_not_load_is_mended(tiny_path, tmp_path):
    faults = {"llama.block_count": None, "tokenizer.ggml.model": "novel"}
    path = TinyModel("F32", SMALL, metadata=faults).write(tmp_path / "faulty.gguf")
    cures = {"llama.block_count": 2, "tokenizer.ggml.model": "gpt2"}
    assert_same_bits(scores_of(path, kv_overrides=cures), scores_of(tiny_path))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("llama.block_count", 2.5, "gives a number for .* a whole number in the file"),
        ("llama.block_count", True, "gives true or false for .* a whole number"),
        ("llama.rope.freq_base", "500", "gives a string for .* a number"),
        ("tokenizer.ggml.tokens", "a", "an array in the file"),
        ("llama.attention.scale", "half", "should be a number"),
        ("llama.attention.head_count", 0, "is zero"),
        ("tokenizer.ggml.add_eos_token", "false", "of the type bool"),
        ("tokenizer.ggml.eot_token_id", True, "of the type int"),
        ("llama.block_count", [2], "a bool, a 64-bit int, a float or a str"),
        ("llama.block_count", 2**63, "64-bit int"),
        ("general.name", "\ud800", "not valid Unicode"),
        ("split.count", 1, "layout"),
    ],
    ids=ascii,
)
def test_a_wrong_value(tiny_path, key, value, cause):
    with pytest.raises(InvalidArgumentError, match=f"(?=.*kv_overrides)(?=.*{key}).*{cause}"):
        Llama(tiny_path, device="cpu", kv_overrides={key: value})


def test_a_value_that_the_weights_contradict(tiny_path):
    with pytest.raises(ModelFileError, match=r"with kv_overrides: .*lacks tensor 'blk\.2"):
        Llama(tiny_path, device="cpu", kv_overrides={"llama.block_count": 3})


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("llama.context_lenght", "; did you mean 'llama.context_length'"),
        ("qwen2.context_length", "; did you mean 'llama.context_length'"),
        ("tokenizer.ggml.eos_token", "; did you mean 'tokenizer.ggml.eos_token_id'"),
        ("colour", "$"),
    ],
)
def test_a_key_that_nothing_reads_is_refused(tiny_path, key, hint):
    with pytest.raises(
        InvalidArgumentError, match=f"'{key}', which .* neither has nor uses{hint}"
    ) as caught:
        Llama(tiny_path, device="cpu", kv_overrides={key: 256})
    assert_documented("neither has nor uses", str(caught.value))
