"""A state fits only a model that would have cached the same values."""

import shutil

import pytest

from support.hf_families import FAMILIES
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import SavedStateError

MODEL = TinyModel("F32")


def state_of(path, **options):
    llm = Llama(path, device="cpu", **options)
    llm.eval([1, 2, 3])
    return llm.save_state()


def fits(state, path, **options):
    try:
        Llama(path, device="cpu", **options).load_state(state)
    except SavedStateError:
        return False
    return True


def test_each_option_makes_another_model(tmp_path):
    path = MODEL.write(tmp_path / "model.gguf")
    first, second = (TinyAdapter(MODEL, seed=n).write(tmp_path / f"{n}.gguf") for n in (1, 2))
    yarn = {"rope_scaling_type": 2, "rope_freq_scale": 0.5}
    choices = [
        {},
        {"lora_path": first},
        {"lora_path": second},
        {"lora_path": first, "lora_scale": 0.5},
        {"kv_overrides": {"llama.rope.freq_base": 500}},
        {"kv_overrides": {"llama.rope.freq_base": 600}},
        {"type_k": 8},
        {"type_v": 8},
        {"rope_freq_scale": 0.5},
        yarn,
        *(yarn | {f"yarn_{name}": 0.5} for name in ("ext_factor", "attn_factor", "beta_slow")),
        *(yarn | {f"yarn_{name}": 64} for name in ("beta_fast", "orig_ctx")),
    ]
    models = [Llama(path, device="cpu", **options) for options in choices]
    assert len({llm.core_model.identity.digest() for llm in models}) == len(choices)
    for options in choices[1:8]:
        state = state_of(path, **options)
        assert fits(state, path, **options)
        assert not fits(state, path)


def test_options_that_change_no_cached_value(tiny_path):
    options = {"type_k": 1, "lora_scale": 0.5, "n_cpu_moe": 1, "yarn_beta_fast": 32, "n_ctx": 256}
    overrides = {"tokenizer.ggml.add_bos_token": True}
    assert fits(state_of(tiny_path), tiny_path, kv_overrides=overrides, **options)


def test_longrope_has_other_keys_in_a_short_context(tmp_path):
    path = FAMILIES["phi3-longrope"].gguf(tmp_path)
    options = {"kv_overrides": {"phi3.rope.scaling.original_context_length": 256}}
    state = state_of(path, **options)
    assert fits(state, path, n_ctx=512, **options)
    assert not fits(state, path, n_ctx=256, **options)


def test_an_adapter_is_known_by_its_contents(tiny_path, tmp_path):
    path = TinyAdapter(TinyModel("F32", SMALL)).write(tmp_path / "adapter.gguf")
    state = state_of(tiny_path, lora_path=path)
    assert fits(state, tiny_path, lora_path=shutil.copy(path, tmp_path / "copy.gguf"))


@pytest.mark.parametrize("changed", [0, 1, 2])
def test_every_part_counts(tmp_path, changed):
    parts = write_parts(TinyModel("F32", SMALL), tmp_path, [5, 9])
    state = state_of(parts[0])
    assert fits(state, parts[2])
    (other := tmp_path / "other").mkdir()
    shutil.copy(write_parts(TinyModel("F32", SMALL, seed=1), other, [5, 9])[changed], tmp_path)
    assert not fits(state, parts[0])
