"""Files that do not name their pre-tokenizer, against llama.cpp's cases and `tokenizers`."""

import json
import re
import struct

import pytest
import tokenizers
from gguf import GGUFValue, GGUFValueType, TokenType
from huggingface_hub import hf_hub_download

from support.hf_tokenizers import with_pre_tokenizer, write_unsplit_bpe, write_vocabulary
from support.shared_data import published_vocabulary, vocabulary_cases
from support.sizes import full
from support.texts import PROSE, VARIED
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.errors import UnsupportedModelError
from surefoot.text.known_vocabularies import LLAMA3

PRE = "tokenizer.ggml.pre"


def vocabulary(path, **overrides):
    overrides = {f"tokenizer.ggml.{key}": value for key, value in overrides.items()}
    return Llama(path, vocab_only=True, kv_overrides=overrides)


def without_name(source, destination, pre):
    """A copy of a file that has no tensors, in which the key is `pre`, or is missing."""
    data = source.read_bytes()
    start = data.index(PRE.encode() + struct.pack("<I", GGUFValueType.STRING))
    end = start + len(PRE) + 12 + struct.unpack_from("<Q", data, start + len(PRE) + 4)[0]
    key, value = (PRE, pre) if pre is not None else (PRE.upper(), "")
    entry = key.encode() + struct.pack("<IQ", GGUFValueType.STRING, len(value)) + value.encode()
    destination.write_bytes(data[:start] + entry + data[end:])
    return destination


_OTHERS = "llama-bpe qwen2 refact deepseek-llm deepseek-coder command-r falcon mpt"


@pytest.mark.parametrize("pre", [None, "default"])
@pytest.mark.parametrize("name", ["gpt-2", "starcoder", *map(full, _OTHERS.split())])
def test_the_public_cases_of_llama_cpp(tmp_path, name, pre):
    path = published_vocabulary(name)
    ours = vocabulary(without_name(path, tmp_path / "unnamed.gguf", pre))
    assert ours.metadata.get(PRE) == pre
    cases, expected = vocabulary_cases(name)
    assert [ours.tokenize(text, add_bos=False) for text in cases] == expected
    has_bos = name.startswith(("llama", "deepseek", "command"))
    assert ours.tokenize("") == [ours.token_bos()] * has_bos == vocabulary(path).tokenize("")


@pytest.mark.parametrize("pre", [None, "default"])
def test_a_fine_tune_of_smollm_against_tokenizers(tmp_path, smollm_repo, pre):
    theirs = tokenizers.Tokenizer.from_file(hf_hub_download(smollm_repo, "tokenizer.json"))
    theirs.add_special_tokens(["<|doctor|>"])
    theirs.add_tokens(["paracetamol"])
    ids, added = theirs.get_vocab(), theirs.get_added_tokens_decoder()
    kinds = {
        i: TokenType.CONTROL if t.special else TokenType.USER_DEFINED for i, t in added.items()
    }
    path = write_vocabulary(
        tmp_path / "tuned.gguf",
        model="gpt2",
        pre=pre,
        tokens=sorted(ids, key=ids.get),
        token_type=[int(kinds.get(i, TokenType.NORMAL)) for i in range(len(ids))],
        merges=list(map(" ".join, json.loads(theirs.to_str())["model"]["merges"])),
        bos_token_id=1,
    )
    texts = [*VARIED, PROSE, "<|doctor|>Take 500 mg of paracetamol, if you're sore.<|im_end|>"]
    expected = [theirs.encode(text).ids for text in texts]
    ours, forced = vocabulary(path), vocabulary(path, pre="default")
    assert [ours.tokenize(text, special=True) for text in texts] == expected
    assert [forced.tokenize(text, special=True) for text in texts] != expected


@pytest.fixture(scope="module")
def llama3_path(tmp_path_factory):
    """Only enough of Llama 3's vocabulary to be known by, with the keys that Ollama writes."""
    tokens = ["1"] * 128_000 + ["<|begin_of_text|>"]
    for token, piece in LLAMA3.landmarks.items():
        tokens[token] = piece.decode().replace(" ", "Ġ")
    return write_vocabulary(
        tmp_path_factory.mktemp("llama3") / "ollamas.gguf",
        model="gpt2",
        pre="default",
        tokens=tokens,
        merges=["1 1"],
        scores=GGUFValue([0.0], GGUFValueType.ARRAY, GGUFValueType.FLOAT32),
        add_bos_token=False,
    )


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, [128_000]),
        ({PRE: "llama-bpe"}, [128_000]),
        ({"tokenizer.ggml.add_bos_token": False}, []),
        ({PRE: "default"}, []),
        ({"general.architecture": "smollm3"}, []),
    ],
    ids=str,
)
def test_llama3_gets_the_bos_that_ollamas_converter_denies_it(llama3_path, overrides, expected):
    assert Llama(llama3_path, vocab_only=True, kv_overrides=overrides).tokenize("") == expected


@pytest.mark.parametrize("pre", [None, "default"])
def test_an_unknown_vocabulary_is_refused_with_the_override_to_pass(tmp_path, pre):
    path = write_unsplit_bpe(tmp_path / "unknown.gguf", pre)
    with pytest.raises(UnsupportedModelError, match=f"--override-kv {PRE}=str:default") as error:
        vocabulary(path)
    assert_documented("does not say how to cut text into words", str(error.value))
    overrides = json.loads(re.search(r"kv_overrides=(\{.*?\})", str(error.value))[1])
    ours = Llama(path, vocab_only=True, kv_overrides=overrides)
    assert ours.tokenize(PROSE) == with_pre_tokenizer("default").encode(PROSE).ids
