"""LoRA adapters, against weights merged in numpy."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from support.decoding import assert_same_bits
from support.numpy_llama import assert_matches_numpy, forward
from support.scoring import TOKENS, scores_of
from support.tiny_adapter import EMBEDDING, TinyAdapter
from support.tiny_bert import TinyBert
from support.tiny_gguf import SMALL, Tensor, TinyModel
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.errors import ModelFileError, ModelNotFoundError, NumericError, UnsupportedModelError

BASE = TinyModel("F32", SMALL)
UP = "blk.1.ffn_up.weight"


def adapted(adapter, folder, **options):
    path = adapter.base.write(folder / "base.gguf")
    return scores_of(path, lora_path=adapter.write(folder / "adapter.gguf"), **options)


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({}, 1),
        ({"alpha": None}, 1),
        ({"rank": 1, "format": "BF16"}, -0.5),
        ({"rank": 33, "alpha": 16.0, "format": "F16"}, 1.5),
    ],
    ids=str,
)
def test_every_matrix(tmp_path, kernel_set, options, scale):
    adapter = TinyAdapter(TinyModel("F32", replace(SMALL, biases=True)), **options)
    actual = adapted(adapter, tmp_path, lora_scale=scale)
    assert_matches_numpy(actual, adapter.merged(scale), TOKENS)
    assert rms(actual - forward(adapter.base, TOKENS).logits) > 0.2


@pytest.mark.parametrize(
    "name", [name for name in TinyAdapter(BASE).tensors if "0" not in name][::2]
)
def test_one_matrix(tmp_path, name):
    adapter = TinyAdapter(BASE, [name.removesuffix(".lora_a")])
    assert_matches_numpy(adapted(adapter, tmp_path), adapter.merged(), TOKENS)


@pytest.mark.parametrize("names", [[EMBEDDING], ["output.weight"], [EMBEDDING, "output.weight"]])
def test_a_tied_output_is_adapted_apart(tmp_path, names):
    tied = TinyModel("F32", replace(SMALL, tied_output=True))
    adapter = TinyAdapter(tied, names)
    merged = adapter.merged()
    merged.shape = SMALL
    merged.tensors.setdefault("output.weight", tied.tensors[EMBEDDING])
    assert_matches_numpy(adapted(adapter, tmp_path), merged, TOKENS)


@pytest.mark.parametrize(("base_format", "format"), [("Q4_K", "F16"), ("Q8_0", "Q8_0")])
def test_quantized_weights_stay_so(tmp_path, base_format, format):
    base = TinyModel(base_format)
    adapter = TinyAdapter(base, rank=32, alpha=32.0, format=format)
    error = adapted(adapter, tmp_path) - forward(adapter.merged(), TOKENS).logits
    # The base alone shows what rounding the activations costs. A quantized adapter rounds twice.
    alone = scores_of(path := tmp_path / "base.gguf") - forward(base, TOKENS).logits
    assert rms(error) < 2 * rms(alone)

    def size(**options):
        [cpu] = Llama(path, device="cpu", **options).placement
        return cpu.weight_bytes + cpu.mapped_bytes

    file = tmp_path / "adapter.gguf"
    assert size(lora_path=file) - size() < 2 * file.stat().st_size


def test_rows_of_a_joined_matrix(tmp_path):
    adapter = TinyAdapter(TinyBert().join_qkv())
    assert "blk.0.attn_qkv.weight.lora_b" in adapter.tensors

    def embedding(model, **options):
        path = model.write(tmp_path / "bert.gguf")
        with Llama(path, device="cpu", embedding=True, pooling_type=0, **options) as llm:
            return np.array(llm.embed("a cat on a mat"))

    actual = embedding(adapter.base, lora_path=adapter.write(tmp_path / "adapter.gguf"))
    assert np.abs(actual - embedding(adapter.merged())).max() < 0.01
    assert np.abs(actual - embedding(adapter.base)).max() > 0.3


def test_a_scale_of_zero_is_the_base(tmp_path, tiny_path):
    assert_same_bits(adapted(TinyAdapter(BASE), tmp_path, lora_scale=0), scores_of(tiny_path))


def test_the_batching_changes_no_bit(tmp_path, tiny_path):
    expected = adapted(TinyAdapter(BASE), tmp_path)
    path = tmp_path / "adapter.gguf"
    llm = Llama(tiny_path, device="cpu", lora_path=path, logits_all=True, use_mmap=False)
    path.write_bytes(b"")
    for token in TOKENS:
        llm.eval([token])
    assert_same_bits(llm.scores, expected)


def test_a_pickle_finds_the_adapter(tmp_path, tiny_path, monkeypatch):
    expected = adapted(TinyAdapter(BASE), tmp_path, lora_scale=0.5)
    monkeypatch.chdir(tmp_path)
    llm = Llama(tiny_path, device="cpu", lora_path="adapter.gguf", lora_scale=0.5, logits_all=True)
    monkeypatch.chdir(tiny_path.parent)
    (twin := pickle.loads(pickle.dumps(llm))).eval(TOKENS)
    assert_same_bits(twin.scores, expected)


def test_a_copy_of_a_norm_is_harmless(tmp_path):
    adapter = TinyAdapter(BASE, [UP])
    adapter.tensors["output_norm.weight"] = BASE.tensors["output_norm.weight"]
    assert_matches_numpy(adapted(adapter, tmp_path), adapter.merged(), TOKENS)


def test_a_non_finite_weight(tmp_path):
    adapter = TinyAdapter(BASE, [UP])
    adapter.tensors[f"{UP}.lora_a"].corrupt(np.nan)
    with pytest.raises(NumericError):
        adapted(adapter, tmp_path)


def ones(*shape):
    return Tensor.of(np.ones(shape))


def pair(name):
    return {f"{name}.lora_a": ones(4, 32), f"{name}.lora_b": ones(32, 4)}


@pytest.mark.parametrize(
    ("metadata", "tensors", "error", "cause"),
    [
        ({"general.type": None}, {}, ModelFileError, "not an adapter"),
        ({"adapter.type": "ia3"}, {}, UnsupportedModelError, "type 'ia3'"),
        ({"general.architecture": "gemma"}, {}, ModelFileError, "'gemma', not 'llama'"),
        ({"adapter.alora.invocation_tokens": [1]}, {}, UnsupportedModelError, "activated LoRA"),
        ({"adapter.lora.alpha": np.inf}, {}, ModelFileError, "alpha"),
        ({}, {f"{UP}.lora_a": None}, ModelFileError, f"lacks tensor '{UP}.lora_a'"),
        ({}, {f"{UP}.lora_b": None}, ModelFileError, f"lacks tensor '{UP}.lora_b'"),
        ({}, dict.fromkeys(pair(UP)), ModelFileError, "no LoRA tensors"),
        ({}, {f"{UP}.lora_a": ones(4, 48)}, ModelFileError, "lora_a' is 48 x 4, .* 32 x 4"),
        ({}, {f"{UP}.lora_a": ones(5, 32)}, ModelFileError, "lora_a' is 32 x 5, .* 32 x 4"),
        ({}, {f"{UP}.lora_b": ones(63, 4)}, ModelFileError, "lora_b' is 4 x 63, .* 4 x 64"),
        ({}, pair(EMBEDDING), ModelFileError, "token_embd.weight.lora_a' is 32 x 4, .* 4 x 300"),
        ({}, pair("blk.2.attn_q.weight"), ModelFileError, "blk.2.attn_q.* the model lacks"),
        ({}, pair("output_norm.weight"), UnsupportedModelError, "changes tensor 'output_norm"),
        ({}, {"output_norm.weight": ones(32)}, UnsupportedModelError, "replaces .* 'output_norm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_adapter_that_does_not_fit(tmp_path, metadata, tensors, error, cause):
    adapter = TinyAdapter(BASE, [UP])
    adapter.metadata |= metadata
    adapter.tensors = {name: each for name, each in (adapter.tensors | tensors).items() if each}
    with pytest.raises(
        error, match=rf"base\.gguf with the adapter .*adapter\.gguf: .*{cause}"
    ) as caught:
        adapted(adapter, tmp_path)
    if " is " in cause:
        assert_documented("use the model that it was trained on", str(caught.value))
    if "output_norm" in cause:
        assert_documented("merge the adapter into the model", str(caught.value))


def test_other_things_given_as_the_adapter(tmp_path, tiny_path):
    adapter = TinyAdapter(BASE).write(tmp_path / "adapter.gguf")
    (cut := tmp_path / "cut.gguf").write_bytes(adapter.read_bytes()[:-99])
    for model, path, error, cause in [
        (tiny_path, tiny_path, ModelFileError, "not an adapter"),
        (tiny_path, tmp_path / "absent.gguf", ModelNotFoundError, "adapter does not .*absent"),
        (tiny_path, tmp_path, UnsupportedModelError, "neither a GGUF file nor a folder with"),
        (tiny_path, cut, ModelFileError, r"Cannot load \S*cut\.gguf: the file is cut off"),
        (adapter, tiny_path, UnsupportedModelError, "a LoRA adapter, not a model"),
    ]:
        with pytest.raises(error, match=cause):
            Llama(model, device="cpu", lora_path=path)
