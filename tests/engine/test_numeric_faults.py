"""Garbage is never passed off as an answer, and large values are not mistaken for garbage."""

import itertools

import numpy as np
import pytest

from support.decoding import assert_same_bits, extend, logits_of, open_context, random_tokens
from support.numpy_llama import assert_matches_numpy
from support.sizes import some_quick
from support.tiny_gguf import FORMATS, SMALL, Shape, Tensor, TinyModel
from surefoot.errors import NumericError
from surefoot.native.context import Weights

pytestmark = pytest.mark.usefixtures("kernel_set")

TOKENS = random_tokens(11)
SHAPE = Shape(heads=2, kv_heads=1, head_size=128, biases=True)
BAD_TOKEN = 1  # `random_tokens` never gives it.


def scale(model, name, factor):
    tensor = model.tensors[name]
    model.tensors[name] = Tensor.of(tensor.values() * factor, tensor.format)


def unnoticed(path):
    """The ways of running a damaged file that give an answer."""
    ways = []
    for weights, tokens in [(Weights.AUTO, TOKENS), (Weights.MAPPED, TOKENS[:1])]:
        try:
            logits_of(open_context(path, weights=weights, threads=1), tokens)
        except NumericError as error:
            message = str(error)
        else:
            message = ""
        if "non-finite" not in message:
            ways.append((weights.name, len(tokens), message))
    return ways


@pytest.mark.parametrize(
    ("format", "value"),
    some_quick(
        itertools.product(FORMATS, [np.nan, np.inf, -np.inf]),
        [*itertools.product(FORMATS, [np.nan]), ("F16", np.inf), ("Q4_K", -np.inf)],
    ),
)
def test_a_bad_weight_in_any_tensor_raises(tmp_path, format, value):
    model = TinyModel(format, SHAPE)
    missed = {}
    for name, tensor in model.tensors.items():
        sound = tensor.data.copy()
        tensor.corrupt(value, row=TOKENS[0] if name == "token_embd.weight" else -1)
        if ways := unnoticed(model.write(tmp_path / "model.gguf")):
            missed[name] = ways
        tensor.data = sound
    assert missed == {}


@pytest.mark.parametrize("format", ["Q4_K", "Q5_K"])
def test_a_nan_scale_for_the_minimums_raises(tmp_path, format):
    model = TinyModel(format, SHAPE)
    model.tensors["blk.1.ffn_up.weight"].corrupt(np.nan, scale=1)
    assert unnoticed(model.write(tmp_path / "model.gguf")) == []


@pytest.mark.parametrize("format", FORMATS)
def test_the_context_stays_usable(tmp_path, format):
    model = TinyModel(format, SHAPE)
    expected = logits_of(open_context(model.write(tmp_path / "sound.gguf")), TOKENS)
    model.tensors["token_embd.weight"].corrupt(np.nan, row=BAD_TOKEN)
    context = open_context(model.write(tmp_path / "damaged.gguf"))
    sequence = context.create_sequence()
    extend(context, sequence, TOKENS[:4])
    with pytest.raises(NumericError, match="non-finite"):
        extend(context, sequence, [*random_tokens(20, seed=1), BAD_TOKEN, *TOKENS])
    assert context.sequence_length(sequence) == 4
    assert_same_bits(extend(context, sequence, TOKENS[4:]), expected[4:])


@pytest.mark.parametrize("projection", ["attn_k", "attn_v"])
def test_a_key_or_value_beyond_f16_is_named(tmp_path, projection):
    model = TinyModel("F32", SMALL)
    scale(model, f"blk.1.{projection}.weight", 1e6)
    with pytest.raises(NumericError, match=r"layer 1 .* beyond the F16 cache's range"):
        logits_of(open_context(model.write(tmp_path / "model.gguf")), TOKENS)


@pytest.mark.parametrize(
    "factors",
    [
        {"blk.1.attn_q": 1e5},
        {"blk.1.attn_q": 4e-3, "blk.1.attn_k": 1e4},
        {"blk.0.attn_v": 1e4, "blk.0.attn_output": 1e-4},
        {"blk.0.ffn_gate": 1e3, "blk.0.ffn_up": 1e3},
        {"blk.0.ffn_norm": 1e6},
        {"token_embd": 1e6},
        {"output_norm": 1e9},
        {"output_norm": 1e-12},
    ],
    ids=lambda factors: ",".join(f"{name}*{factor:g}" for name, factor in factors.items()),
)
@pytest.mark.parametrize("format", ["F32", "BF16", "F16", "Q8_0"])
def test_extreme_but_finite_values_give_right_answers(tmp_path, format, factors):
    """Far beyond what F16 holds, and what `exp` takes without the maximum subtracted."""
    # Sharp attention after 8-bit rounding would pick other keys, in any engine.
    is_sharp = "blk.1.attn_q" in factors

    def format_of(name):
        stays_exact = is_sharp and not name.startswith(("blk.1.ffn", "blk.1.attn_o", "output"))
        return "F32" if stays_exact or name.removesuffix(".weight") in factors else format

    model = TinyModel(format_of, SMALL)
    for name, factor in factors.items():
        scale(model, f"{name}.weight", factor)
    tokens = random_tokens(70)
    context = open_context(model.write(tmp_path / "model.gguf"))
    assert_matches_numpy(logits_of(context, tokens), model, tokens)


@pytest.mark.parametrize("format", ["Q8_0", "Q4_K", "Q6_K"])
def test_activations_of_zero_are_not_divided_by(tmp_path, format):
    model = TinyModel(format)
    scale(model, "blk.0.ffn_norm.weight", 0)
    context = open_context(model.write(tmp_path / "model.gguf"))
    tokens = random_tokens(70)
    assert_matches_numpy(logits_of(context, tokens), model, tokens)
