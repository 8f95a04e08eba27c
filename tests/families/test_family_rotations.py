"""Files whose weights have a Hadamard rotation folded in, by the `prism.hadamard.*` keys."""

from contextlib import closing

import numpy as np
import pytest
from family_checks import CONTEXT, assert_matches_transformers, run

from support.decoding import assert_same_bits, open_context, random_tokens
from support.family_files import Contents, family_contents, family_gguf, read_contents
from support.hf_families import FAMILIES
from support.peer import in_peer
from support.predictions import assert_guesses_as_transformers, open_predicting
from support.rotations import PREFIX, TOKENS, rotated
from support.sizes import full
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, Shape, Tensor, TinyModel
from support.tolerances import INTEGER_TOLERANCE, PEER_TOLERANCE, TOLERANCE, distance
from support.troubleshooting import assert_documented
from surefoot.errors import ModelFileError, UnsupportedModelError
from surefoot.native.model_file import ModelFile

Bad, Unsupported = ModelFileError, UnsupportedModelError
# Those in which llama.cpp has rotations.
ROTATABLE = ["llama", "mixtral", "qwen3", "qwen3moe", "qwen35", "qwen35moe"]


def rotated_family(name, *arguments, **options):
    return Contents(*rotated(family_contents(name), *arguments, **options))


@pytest.mark.parametrize("name", [*ROTATABLE, "phi3", full("gemma4-moe"), full("gpt-oss")])
def test_it_computes_what_the_unrotated_model_does(write, name):
    assert_matches_transformers(name, write(rotated_family(name)))


@pytest.mark.parametrize("only", ["attn_k|ffn_gate", "attn_gate|ssm_out|ffn_up", "embd|down"])
def test_only_some_matrices(write, only):
    assert_matches_transformers("qwen35", write(rotated_family("qwen35", 16, only, signs=False)))


@pytest.mark.parametrize("block", [1, 2, 4, 8, 1024])
def test_any_size_of_block(write, block):
    model = TinyModel("F32", Shape(32, hidden=2048, layers=1, heads=1, kv_heads=1))
    turned = rotated(model, block, "ffn_down")
    plain, tokens = write(Contents(model.metadata, model.tensors)), random_tokens(5)
    assert distance(run(write(Contents(*turned)), tokens), run(plain, tokens)) < 1e-5


def test_quantized_weights_give_the_same_bits_in_any_batch(write):
    contents, family = rotated_family("qwen35"), FAMILIES["qwen35"]
    names = contents.metadata[PREFIX + "weight_names"] + [TOKENS]
    path = write(contents.with_tensors({n: Tensor.of(contents.values(n), "Q8_0") for n in names}))
    logits = run(path, family.tokens())
    assert np.median(abs(logits - family.expected())) < INTEGER_TOLERANCE * logits.std()
    assert_same_bits(run(path, family.tokens(), chunk=1, threads=2), logits)


def test_an_adapter_is_that_of_the_unrotated_model(write):
    adapter, tokens = TinyAdapter(base := TinyModel("F32", SMALL)), random_tokens(9)
    with closing(ModelFile(write(adapter))) as file:
        got = run(write(Contents(*rotated(base))), tokens, adapter=file)
    assert distance(got, run(write(adapter.merged()), tokens)) < TOLERANCE


def test_the_layer_that_guesses_is_rotated_too(write):
    contents = Contents(*rotated(read_contents(family_gguf("qwen35"))))
    assert "blk.4.attn_q.weight" in contents.metadata[PREFIX + "weight_names"]
    assert_guesses_as_transformers(open_predicting("qwen35", write(contents)), "qwen35")


def peer_logits(Llama, context, jobs):
    def of(path, tokens):
        llm = Llama(
            path, n_ctx=context, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
        )
        llm.eval(tokens)
        return llm.scores[: len(tokens)].copy()

    return [of(*job) for job in jobs]


@pytest.mark.full
def test_the_peer_agrees(write):
    jobs = [
        (str(write(rotated_family(name, **options))), FAMILIES[name].tokens())
        for name in ROTATABLE
        for options in ({}, {"block": 16, "only": "attn_q|attn_k|ssm_out|down", "signs": False})
    ]
    for job, theirs in zip(jobs, in_peer(peer_logits, CONTEXT, jobs), strict=True):
        assert distance(run(*job), theirs) < PEER_TOLERANCE


@pytest.mark.parametrize(
    ("key", "value", "error", "cause"),
    [
        ("version", None, Bad, "lacks 'prism.hadamard.version'"),
        ("version", 3, Unsupported, "a newer kind of Hadamard rotation"),
        ("twiddles", [1, 2], Unsupported, "a newer kind .*prism.hadamard.twiddles"),
        ("transform", "paley", Unsupported, "'paley'.*prism.hadamard.transform"),
        ("axis", "output", Unsupported, "'output'.*prism.hadamard.axis"),
        ("sign_mode", "seeded", Unsupported, "'seeded'.*prism.hadamard.sign_mode"),
        ("sign_mode", None, Bad, "lacks 'prism.hadamard.sign_mode'"),
        ("block_size", 24, Unsupported, "blocks of 24"),
        ("block_size", 2**14, Unsupported, "blocks of 16384"),
        ("block_size", 64, Bad, "has (32|96) columns.* blocks of 64"),
        ("sign_widths", [32, 64, 96, 129], Bad, "sign_values.* must be"),
        ("sign_widths", [32, 64, 64, 160], Bad, "sign_values.* must be"),
        ("sign_widths", [-1], Bad, "sign_values.* must be"),
        ("sign_widths", [320], Bad, "columns.* one of the 'sign_widths'"),
        ("sign_values", [2] * 320, Bad, "sign_values.* must be"),
        ("tied_output", True, Bad, "tied_output' must be false"),
        ("weight_names", None, Bad, "lacks 'prism.hadamard.weight_names'"),
        ("weight_names", ["blk.9.ffn_up.weight"], Bad, "rotates tensor 'blk.9.*but lacks it"),
        ("weight_names", ["blk.0.ffn_gate_inp.weight"], Unsupported, "of tensor 'blk.0.ffn_gate_i"),
        ("weight_names", ["blk.0.ffn_up_exps.weight"], Unsupported, "of tensor 'blk.0.ffn_up_exps"),
        ("inverse_weight_names", ["output.weight"], Unsupported, "of tensor 'output.weight'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_key(write, key, value, error, cause):
    metadata, tensors = rotated(family_contents("mixtral"))
    widths = {PREFIX + "sign_widths": [32, 64, 96, 128], PREFIX + "sign_values": [1] * 320}
    changed = metadata | widths | {PREFIX + key: value}
    path = write(Contents({k: v for k, v in changed.items() if v is not None}, tensors))
    with pytest.raises(error, match=cause) as caught:
        open_context(path)
    if error is Unsupported:
        assert_documented("the model uses ..., which is not supported", str(caught.value))
