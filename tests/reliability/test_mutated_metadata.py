"""Whatever a file's metadata holds, the package works or raises an error of its own.

The engine's side of this is in vendor/engine/fuzz.
"""

import contextlib
import io
import math
import random
import traceback
import warnings

import gguf
import pytest
from child_process import in_child

from support.tiny_bert import TinyBert
from support.tiny_gguf import SMALL, TinyModel, write_gguf
from surefoot import Llama
from surefoot.cli import main
from surefoot.errors import InternalError, SurefootError

TYPES = gguf.GGUFValueType
VALUES = [
    None, 0, 1, 2, -1, 299, 300, 2**31 - 1, gguf.GGUFValue(2**64 - 1, TYPES.UINT64), True, 0.5,
    1e-38, math.nan, math.inf, gguf.GGUFValue(1e-320, TYPES.FLOAT64), "", "7", "\u00b2", "9" * 5000,
    gguf.GGUFValue(b"\xff\0{{", TYPES.STRING), [1, -1, 2**31 - 1], [0.5], ["a", ""], [[1], [2]],
]  # fmt: skip

ROLES = "bos eos eot eom unknown padding seperator cls mask fim_pre fim_suf fim_mid prefix"
FLAGS = "add_bos_token add_eos_token add_sep_token add_space_prefix remove_extra_whitespaces"
SETTINGS = "pooling_type attention.causal classifier.output_labels rope.scaling.factor "
SETTINGS += "rope.scaling.original_context_length expert_count"
OTHER_KEYS = [
    *(f"tokenizer.ggml.{role}_token_id" for role in ROLES.split()),
    *(f"tokenizer.ggml.{name}" for name in [*FLAGS.split(), "eos_token_ids", "suppress_tokens"]),
    *("tokenizer.chat_template.tool_use", "tokenizer.chat_template.rerank"),
    *("general.name", "general.file_type", "general.type", "split.count"),
]
# These are always tried.
FRAGILE = [
    ("decoder", "llama.pooling_type", "9" * 5000),
    ("decoder", "tokenizer.ggml.fim_pre_token_id", "9" * 5000),
    ("encoder", "bert.rope.scaling.factor", gguf.GGUFValue(1e-320, TYPES.FLOAT64)),
]


def models():
    return {
        "decoder": TinyModel("F32", SMALL),
        "sentencepiece": TinyModel("F32", SMALL, metadata={"tokenizer.ggml.model": "llama"}),
        "encoder": TinyBert(),
    }


def keys_of(model):
    architecture = model.metadata["general.architecture"]
    settings = [f"{architecture}.{name}" for name in SETTINGS.split()]
    return list(dict.fromkeys([*model.metadata, *settings, *OTHER_KEYS]))


def succeeds(call):
    try:
        call()
    except InternalError:
        raise
    except SurefootError:
        return False
    return True


def inspect(path):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        for options in (["--metadata"], ["--metadata", "--json"]):
            assert main(["inspect", str(path), *options]) in (0, 1)


def use(path):
    text = "ab <|im_end|> \u00e9[SEP]"
    with Llama(path, device="cpu", n_threads=1, embedding=True) as llm:
        succeeds(lambda: llm.detokenize(llm.tokenize(text, special=True), special=True))
        succeeds(lambda: llm(text, suffix="c", max_tokens=2))
        succeeds(
            lambda: llm.create_chat_completion([{"role": "user", "content": text}], max_tokens=2)
        )
        succeeds(lambda: llm.embed(text))
        succeeds(llm.save_state)


def try_changes(folder, count):
    """Returns how many files loaded, and the faults."""
    warnings.simplefilter("ignore")
    bases = models()
    changes = [
        (name, key, value) for name in bases for key in keys_of(bases[name]) for value in VALUES
    ]
    loaded, faults = 0, {}
    for name, key, value in FRAGILE + random.Random(0).sample(changes, count or len(changes)):
        base = bases[name]
        path = write_gguf(folder / "changed.gguf", base.metadata | {key: value}, base.tensors)
        try:
            loaded += succeeds(lambda: use(path))  # noqa: B023
            inspect(path)
        except Exception as error:
            place = traceback.format_tb(error.__traceback__)[-1]
            faults[place] = f"{name}, {key} = {value!r:.40}: {error!r:.200}"
    return loaded, faults


@pytest.mark.parametrize("count", [40, pytest.param(None, marks=pytest.mark.full, id="all")])
def test_any_value_of_any_key_works_or_is_refused(tmp_path, count):
    loaded, faults = in_child(try_changes, tmp_path, count)
    assert not faults, "\n".join(f"{fault}\n{place}" for place, fault in faults.items())
    assert loaded > 10
