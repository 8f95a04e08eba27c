"""Each family computes what transformers computes."""

import pytest
from family_checks import CONTEXT, INTEGER_TOLERANCE, TOLERANCE, distance, run

from support.decoding import assert_same_bits, open_context, rows_for
from support.family_files import family_contents, family_gguf
from support.hf_families import DECODERS, FAMILIES, cases
from surefoot.errors import UnsupportedModelError

ROWS = [name for name, family in FAMILIES.items() if family.gives != "scores"]


@pytest.mark.parametrize("name", cases(ROWS))
def test_a_prompt(kernel_set, write, name):
    family, path = FAMILIES[name], write(family_contents(name))
    assert distance(run(path, family.tokens()), family.expected()) < TOLERANCE


def test_experts_in_mxfp4(kernel_set):
    family, path = FAMILIES["gpt-oss-mxfp4"], family_gguf("gpt-oss-mxfp4")
    assert distance(run(path, family.tokens()), family.expected()) < INTEGER_TOLERANCE


@pytest.mark.parametrize("name", cases(DECODERS))
def test_token_by_token_and_in_any_batches_the_bits_are_the_same(name):
    path, tokens = family_gguf(name), FAMILIES[name].tokens()
    whole = run(path, tokens)
    assert_same_bits(run(path, tokens, chunk=1), whole)
    assert_same_bits(run(path, tokens, chunk=37, threads=3), whole)


@pytest.mark.parametrize("name", cases(DECODERS))
def test_a_quantized_sequence_ignores_its_neighbours_and_the_threads(name):
    path, tokens = family_gguf(name, "q8_0"), FAMILIES[name].tokens()
    context = open_context(path, context_length=CONTEXT, threads=2)
    own, other = (rows_for(context.create_sequence(), ids) for ids in (tokens, tokens[::-1]))
    interleaved = [row for pair in zip(own, other, strict=True) for row in pair]
    together = context.decode(interleaved).logits[::2]
    assert_same_bits(together, run(path, tokens, chunk=1))


def test_every_architecture_has_a_row(write):
    contents = family_contents("llama")
    unknown = type(contents)(contents.metadata | {"general.architecture": "x"}, contents.tensors)
    with pytest.raises(UnsupportedModelError, match="'x' is not supported; these are: ") as caught:
        open_context(write(unknown))
    listed = str(caught.value).split("these are: ")[1].split(", ")
    only_seeing = {"qwen2vl", "qwen25vl", "qwen3vl", "qwen3vlmoe"}  # tests/vision has their rows.
    rows = {family.architecture for family in FAMILIES.values()}
    assert listed == sorted(rows | only_seeing | {"glm4moelite"})  # Only Ollama writes that.
