"""The BERT architecture, and attention both ways, below the scheduler."""

from dataclasses import replace

import gguf
import numpy as np
import pytest
import torch
import transformers

from support.decoding import PAGE, assert_same_bits, open_context, random_tokens, rows_for
from support.hf_models import make_llama_folder
from support.tiny_bert import SMALL_BERT, TinyBert, hidden_states
from support.tiny_gguf import Shape, Tensor, every_format
from surefoot.errors import (
    ContextOverflowError,
    InvalidArgumentError,
    ModelFileError,
    NumericError,
    UnsupportedModelError,
)
from surefoot.native.context import Attention, Output, Weights
from surefoot.store import convert_model

# One token, parts of a page, more than a pass, and more than a span of attention.
INPUTS = [random_tokens(length, seed=length) for length in (1, 5, 64, 70, 129, 300, 2)]


@pytest.fixture
def write(tmp_path):
    return lambda model: model.write(tmp_path / f"{len(list(tmp_path.iterdir()))}.gguf")


def in_transformers(model, inputs, **config):
    """The `gguf` package says which tensor is which."""
    shape = model.shape
    theirs = transformers.BertModel(
        transformers.BertConfig(
            vocab_size=shape.vocab_size,
            hidden_size=shape.width,
            intermediate_size=shape.hidden,
            num_hidden_layers=shape.layers,
            num_attention_heads=shape.heads,
            **config,
        ),
        add_pooling_layer=False,
    ).eval()
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, shape.layers)
    with torch.no_grad():
        for name, parameter in theirs.named_parameters():
            stored = model.tensors[names.get_name(name, (".weight", ".bias"))]
            parameter.copy_(torch.from_numpy(stored.values()))
        return np.concatenate([theirs(torch.tensor([ids]))[0][0].numpy() for ids in inputs])


def worst_row_error(actual, exact):
    return (np.linalg.norm(actual - exact, axis=1) / np.linalg.norm(exact, axis=1)).max()


# Keys and values are cached as F16, whose rounding is 0.05%.
FLOAT_ERROR = 0.002


@pytest.mark.parametrize("shape", [SMALL_BERT, Shape(width=30, hidden=50, heads=3)])
def test_against_transformers(kernel_set, write, shape):
    model = TinyBert("F32", shape)
    got = hidden_states(open_context(write(model)), *INPUTS)
    assert worst_row_error(got, in_transformers(model, INPUTS)) < FLOAT_ERROR


@pytest.mark.parametrize(
    ("format", "error"),
    # 8-bit activations are off by up to 1% in each of 12 products.
    [("F16", FLOAT_ERROR), ("Q8_0", 0.03), ("Q4_K", 0.04), ("mixed", 0.04)],
)
def test_weight_formats(write, format, error):
    model = TinyBert(every_format() if format == "mixed" else format, Shape())
    got = hidden_states(open_context(write(model)), *INPUTS[:5])
    assert worst_row_error(got, in_transformers(model, INPUTS[:5])) < error


def test_an_input_ignores_its_neighbours_and_the_threads(kernel_set, write):
    path = write(TinyBert(every_format(), Shape()))
    context = open_context(path, threads=1)
    alone = [hidden_states(context, tokens) for tokens in INPUTS]
    assert_same_bits(hidden_states(open_context(path, threads=3), *INPUTS), np.concatenate(alone))
    mapped = open_context(path, threads=2, weights=Weights.MAPPED)
    assert_same_bits(hidden_states(mapped, *INPUTS[::-1]), np.concatenate(alone[::-1]))


def test_rows_that_ask_for_nothing_are_still_attended_to(write):
    context = open_context(write(TinyBert()))
    rows = [
        (sequence, token, position, Output.HIDDEN if position == 0 else Output.NONE)
        for tokens, sequence in ((tokens, context.create_sequence()) for tokens in INPUTS)
        for position, token in enumerate(tokens)
    ]
    firsts = np.stack([hidden_states(context, tokens)[0] for tokens in INPUTS])
    assert_same_bits(context.decode(rows).hidden, firsts)


def test_nothing_stays_cached_so_a_call_can_outgrow_the_cache(write):
    path = write(TinyBert(shape=replace(SMALL_BERT, context_length=PAGE)))
    context, inputs = open_context(path, cache_bytes=1), [[5 + i, 9] for i in range(40)]
    assert_same_bits(hidden_states(context, *inputs), hidden_states(open_context(path), *inputs))

    rows = rows_for(sequence := context.create_sequence(), [5, 6], output=Output.HIDDEN)
    assert_same_bits(context.decode(rows).hidden, context.decode(rows).hidden)
    assert context.sequence_length(sequence) == context.cached_positions() == 0


@pytest.mark.parametrize("weights", [Weights.COPY, Weights.MAPPED])
def test_queries_keys_and_values_in_one_tensor(write, weights):
    apart = open_context(write(TinyBert("Q8_0")))
    joined = open_context(write(TinyBert("Q8_0").join_qkv()), weights=weights)
    assert_same_bits(hidden_states(joined, *INPUTS), hidden_states(apart, *INPUTS))


def test_the_pooler_and_classifier_are_skipped_but_nothing_else(write):
    model = TinyBert()
    expected = hidden_states(open_context(write(model)), INPUTS[1])
    for name in ("cls.weight", "cls.bias", "cls.output.weight", "cls.output.bias"):
        model.tensors[name] = Tensor.of(np.ones(32))
    assert_same_bits(hidden_states(open_context(write(model)), INPUTS[1]), expected)
    model.tensors["blk.0.attn_q_norm.weight"] = Tensor.of(np.ones(32))
    with pytest.raises(UnsupportedModelError, match="attn_q_norm"):
        open_context(write(model))


def test_a_file_without_token_types(write):
    model = TinyBert()
    model.tensors["token_types.weight"] = Tensor.of(np.zeros((2, 32)))
    expected = hidden_states(open_context(write(model)), INPUTS[1])
    del model.tensors["token_types.weight"]
    np.testing.assert_array_equal(hidden_states(open_context(write(model)), INPUTS[1]), expected)


@pytest.mark.parametrize("attention", [Attention.MODEL, Attention.CAUSAL])
@pytest.mark.parametrize(
    ("stated", "asked", "expected"), [(80, 0, 80), (80, 4096, 80), (80, 50, 50), (999, 0, 80)]
)
def test_the_context_ends_with_the_learned_positions(write, attention, stated, asked, expected):
    shape = replace(SMALL_BERT, context_length=80)
    path = write(TinyBert(shape=shape, metadata={"bert.context_length": stated}))
    context = open_context(path, context_length=asked, attention=attention)
    assert context.context_length == len(hidden_states(context, random_tokens(expected)))
    with pytest.raises(ContextOverflowError):
        hidden_states(context, random_tokens(expected + 1))


def test_a_sequence_must_come_whole_and_has_no_logits(write):
    context = open_context(write(TinyBert()))
    assert (context.is_causal, context.has_logits) == (False, False)
    a, b = (rows_for(context.create_sequence(), [5, 6], output=Output.HIDDEN) for _ in range(2))
    for rows in ([a[0], b[0], a[1], b[1]], a[1:]):
        with pytest.raises(InvalidArgumentError, match="must come together, in one call"):
            context.decode(rows)
    with pytest.raises(UnsupportedModelError, match="no logits"):
        context.decode(rows_for(context.create_sequence(), [5]))


@pytest.mark.parametrize(
    ("stored", "attention"), [(True, Attention.MODEL), (False, Attention.CAUSAL)]
)
def test_causal_bert(write, stored, attention):
    model = TinyBert(metadata={"bert.attention.causal": stored})
    got = hidden_states(open_context(write(model), attention=attention), *INPUTS)
    assert worst_row_error(got, in_transformers(model, INPUTS, is_decoder=True)) < FLOAT_ERROR


def test_a_llama_that_attends_both_ways(tmp_path):
    folder, tokens = make_llama_folder(tmp_path / "llama"), random_tokens(200)
    path = convert_model(folder, tmp_path / "llama.gguf", weight_format="f32", progress=False)
    context = open_context(path, attention=Attention.BOTH_WAYS)
    with torch.no_grad():
        unmasked = torch.zeros(1, 1, len(tokens), len(tokens))
        theirs = transformers.LlamaForCausalLM.from_pretrained(folder)(
            torch.tensor([tokens]), attention_mask=unmasked, output_hidden_states=True
        )
    hidden = theirs.hidden_states[-1][0].numpy()
    assert worst_row_error(hidden_states(context, tokens), hidden) < 2 * FLOAT_ERROR
    logits = context.decode(rows_for(context.create_sequence(), tokens)).logits
    assert worst_row_error(logits, theirs.logits[0].numpy()) < 2 * FLOAT_ERROR


@pytest.mark.parametrize(
    "name", ["position_embd.weight", "blk.1.ffn_up.bias", "blk.1.layer_output_norm.bias"]
)
def test_a_nan_is_never_laundered(write, name):
    model = TinyBert("Q8_0")
    model.tensors[name].corrupt(np.nan)
    context = open_context(write(model))
    with pytest.raises(NumericError, match="non-finite"):
        hidden_states(context, INPUTS[1])
    assert context.cached_positions() == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bert.attention.causal": "no"}, "should be true or false"),
        ({"bert.attention.layer_norm_epsilon": None}, "layer_norm_epsilon"),
        ({"bert.embedding_length": 64}, "token_embd"),
        ({"bert.attention.head_count": 5}, "attn_q"),
    ],
)
def test_bad_metadata_is_named(write, change, message):
    with pytest.raises(ModelFileError, match=message):
        open_context(write(TinyBert(metadata=change)))
