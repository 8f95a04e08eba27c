"""RoPE's scalings, from the file and from the user, against transformers."""

import math

import numpy as np
import pytest
from family_checks import TOLERANCE, distance, run

from support.decoding import assert_same_bits, open_context
from support.family_files import family_contents, family_gguf, read_contents
from support.hf_families import FAMILIES
from surefoot.errors import InvalidArgumentError
from surefoot.native.context import Rope

UNSCALED = {
    f"rope.scaling.{key}": None
    for key in ("type", "factor", "original_context_length", "yarn_beta_fast", "yarn_beta_slow")
}
YARN = FAMILIES["qwen3-yarn"]
YARN_GAIN = 1 + 0.1 * math.log(2)


def with_rope(family, **rope):
    return family.varied(rope_parameters=family.config["rope_parameters"] | rope)


def assert_computes(family, path, **settings):
    assert distance(run(path, family.tokens(), **settings), family.expected()) < TOLERANCE


def test_arguments_switch_yarn_on_and_stretch_the_context(write):
    path = write(family_contents("qwen3-yarn").with_settings(UNSCALED | {"context_length": 200}))
    yarn = {"rope_scaling": Rope.YARN, "rope_freq_scale": 0.5, "yarn_original_context": 256}
    assert_computes(YARN, path, **yarn)
    assert open_context(path).trained_context_length == 200
    assert open_context(path, **yarn).trained_context_length == 512


def test_the_original_context_is_the_trained_one_unless_stated(write):
    path = write(family_contents("qwen3-yarn").with_settings(UNSCALED | {"context_length": 256}))
    assert_computes(YARN, path, rope_scaling=Rope.YARN, rope_freq_scale=0.5)
    assert_computes(YARN, path, yarn_ext_factor=1.0, rope_freq_scale=0.5)


def test_arguments_set_the_ends_of_the_ramp(write):
    betas = {"rope.scaling.yarn_beta_fast": 64.0, "rope.scaling.yarn_beta_slow": 8.0}
    path = write(family_contents("ministral3").with_settings(betas))
    assert_computes(FAMILIES["ministral3"], path, yarn_beta_fast=4.0, yarn_beta_slow=0.5)


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({"rope.scaling.yarn_attn_factor": 1.5}, {}),
        ({"rope.scaling.attn_factor": 1.5 / YARN_GAIN}, {}),
        ({}, {"yarn_attn_factor": 1.5 / YARN_GAIN}),
        ({"rope.scaling.attn_factor": 3.0}, {"yarn_attn_factor": 0.5 / YARN_GAIN}),
        ({"rope.scaling.yarn_attn_factor": 0.5}, {"yarn_attn_factor": 3 / YARN_GAIN}),
    ],
    ids=str,
)
def test_the_magnitude(write, settings, arguments):
    path = write(family_contents("qwen3-yarn").with_settings(settings))
    assert_computes(with_rope(YARN, attention_factor=1.5), path, **arguments)


@pytest.mark.parametrize(
    ("arguments", "same_as"),
    [
        ({"rope_scaling": Rope.NONE}, UNSCALED),
        ({"rope_scaling": Rope.NONE, "rope_freq_scale": 0.25}, UNSCALED),
        ({"rope_scaling": Rope.LINEAR}, {"rope.scaling.type": "linear"}),
        ({"yarn_ext_factor": 0.0}, {"rope.scaling.type": "linear"}),
        ({"yarn_ext_factor": 0.5}, {"rope.scaling.yarn_ext_factor": 0.5}),
        ({"rope_freq_scale": 0.125}, {"rope.scaling.factor": 8.0}),
        ({"rope_freq_base": 900.0}, {"rope.freq_base": 900.0}),
    ],
    ids=str,
)
def test_an_argument_stands_for_a_key(write, arguments, same_as):
    logits = run(family_gguf("qwen3-yarn"), YARN.tokens(), **arguments)
    edited = write(family_contents("qwen3-yarn").with_settings(same_as))
    assert_same_bits(logits, run(edited, YARN.tokens()))
    assert distance(logits, YARN.expected()) > TOLERANCE


def test_a_file_says_which_layers_have_it(write):
    pattern = [False, True, True, True, False]
    family = FAMILIES["smollm3"].varied(no_rope_layers=[*map(int, pattern)])
    contents = family_contents("smollm3")
    assert_computes(family, write(contents.with_settings({"attention.rope_pattern": pattern})))
    assert distance(run(write(contents), family.tokens()), family.expected()) > TOLERANCE


def test_a_file_says_whether_the_ramp_is_rounded(write):
    family, contents = with_rope(YARN, truncate=False), family_contents("qwen3-yarn")
    assert_computes(family, write(contents.with_settings({"rope.scaling.yarn_truncate": False})))
    assert distance(run(write(contents), family.tokens()), family.expected()) > TOLERANCE


def test_arguments_leave_the_rope_of_window_layers_alone(write):
    wrong = {"rope.freq_base": 123.0, "rope.scaling.type": None, "rope.scaling.factor": None}
    path = write(family_contents("gemma3-linear").with_settings(wrong))
    assert_computes(FAMILIES["gemma3-linear"], path, rope_freq_base=5e4, rope_freq_scale=0.125)


def test_longrope_takes_its_short_factors_only_for_a_short_context(tmp_path, write):
    family = with_rope(FAMILIES["phi3-longrope"], original_max_position_embeddings=256)
    family = family.varied(original_max_position_embeddings=256)
    path, tokens = family.gguf(tmp_path), family.tokens()
    assert_computes(family, path, context_length=256)

    contents = read_contents(path)
    long = {"rope_factors_short.weight": contents.tensors["rope_factors_long.weight"]}
    expected = run(write(contents.with_tensors(long)), tokens)
    assert not np.allclose(expected, family.expected(), atol=0.1)
    for context_length in (0, 257):
        assert_same_bits(run(path, tokens, context_length=context_length), expected)


def test_longrope_needs_the_factors_of_a_model():
    with pytest.raises(InvalidArgumentError, match=r"LongRoPE.*no factors"):
        open_context(family_gguf("phi3"), rope_scaling=Rope.LONGROPE)
    assert_computes(
        FAMILIES["phi3-longrope"], family_gguf("phi3-longrope"), rope_scaling=Rope.LONGROPE
    )
