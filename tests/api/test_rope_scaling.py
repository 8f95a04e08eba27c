"""The RoPE and YaRN arguments do what the same values would do in the file."""

import pickle
import warnings

import numpy as np
import pytest

from support.decoding import assert_same_bits
from support.scoring import scores_of
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import InvalidArgumentError, ModelWarning

NONE, LINEAR, YARN = range(3)
FILE_YARN = {"type": "yarn", "factor": 4.0, "original_context_length": 128}
ASKED_YARN = {"rope_scaling_type": YARN, "rope_freq_scale": 0.25, "yarn_orig_ctx": 128}


@pytest.fixture
def scaled(tmp_path_factory):
    def write(scaling):
        metadata = {f"llama.rope.scaling.{key}": value for key, value in scaling.items()}
        path = tmp_path_factory.mktemp("scaled") / "model.gguf"
        return TinyModel("F32", SMALL, metadata=metadata).write(path)

    return write


@pytest.mark.parametrize(
    ("own", "options", "same"),
    [
        ({}, ASKED_YARN, FILE_YARN),
        ({}, {"rope_scaling_type": LINEAR, "rope_freq_scale": 0.25}, {"factor": 4.0}),
        (FILE_YARN, {"rope_scaling_type": NONE}, {}),
        (FILE_YARN, {"rope_scaling_type": LINEAR}, {"factor": 4.0}),
        (FILE_YARN, {"yarn_ext_factor": 0}, {"factor": 4.0}),
        (FILE_YARN, {"yarn_orig_ctx": 2048}, FILE_YARN | {"original_context_length": 2048}),
        (FILE_YARN, {"yarn_beta_fast": 1.5}, FILE_YARN | {"yarn_beta_fast": 1.5}),
        (FILE_YARN, {"yarn_beta_slow": 0.125}, FILE_YARN | {"yarn_beta_slow": 0.125}),
        (FILE_YARN, {"yarn_attn_factor": 1.5}, FILE_YARN | {"attn_factor": 1.5}),
    ],
    ids=str,
)
def test_an_argument_is_as_the_files_value(scaled, own, options, same):
    actual = scores_of(scaled(own), **options)
    np.testing.assert_allclose(actual, scores_of(scaled(same)), atol=1e-2)
    assert np.abs(actual - scores_of(scaled(own))).max() > 0.1


def test_the_defaults_leave_the_files_values(scaled):
    path = scaled(FILE_YARN | {"yarn_beta_fast": 1.5, "yarn_beta_slow": 0.125, "attn_factor": 1.5})
    names = ("yarn_ext_factor", "yarn_attn_factor", "yarn_beta_fast", "yarn_beta_slow")
    for unset in (None, -1):
        assert_same_bits(scores_of(path), scores_of(path, **dict.fromkeys(names, unset)))


@pytest.mark.parametrize(
    ("own", "options", "reach"),
    [
        ({}, {"rope_freq_scale": 1.0}, 512),
        ({}, {"rope_freq_scale": 0.25}, 2048),
        ({}, ASKED_YARN | {"yarn_orig_ctx": 256}, 1024),
        (FILE_YARN, {}, 512),
        (FILE_YARN, {"rope_scaling_type": NONE}, 128),
        (FILE_YARN | {"original_context_length": 512}, {}, 2048),
        ({"factor": 2.0}, {"rope_scaling_type": LINEAR, "rope_freq_scale": 0.25}, 1024),
    ],
    ids=str,
)
def test_only_a_context_beyond_the_stretch_warns(scaled, own, options, reach):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Llama(path := scaled(own), device="cpu", n_ctx=reach, **options)
    with pytest.warns(ModelWarning, match=f"n_ctx={reach + 1} is more than the {reach} tokens"):
        Llama(path, device="cpu", n_ctx=reach + 1, **options)


@pytest.mark.parametrize(
    "options", [{"rope_scaling_type": YARN}, {"yarn_orig_ctx": 128}, {"yarn_beta_fast": 8}], ids=str
)
def test_an_argument_that_would_do_nothing_is_refused(tiny_path, options):
    with pytest.raises(InvalidArgumentError, match=r"also pass .*rope_freq_scale"):
        Llama(tiny_path, device="cpu", **options)


def test_langchains_defaults_leave_the_models_rope(tmp_path):
    own = {"llama.rope.freq_base": 5e5, "llama.rope.scaling.factor": 4.0}
    path = TinyModel("F32", SMALL, metadata=own).write(tmp_path / "model.gguf")
    passed = {"rope_freq_base": 10000.0, "rope_freq_scale": 1.0, "n_parts": -1, "f16_kv": True}
    assert_same_bits(scores_of(path, **passed), scores_of(path))
    twin = pickle.loads(pickle.dumps(Llama(path, device="cpu", **passed)))
    assert twin.context_params.rope_freq_base == 0
    with pytest.warns(ModelWarning, match="rope_freq_base"):
        chosen = [scores_of(path, **each | {"rope_freq_base": 2e4}) for each in (passed, {})]
    assert_same_bits(*chosen)
    with pytest.warns(ModelWarning, match="rope_freq_base"):
        assert np.abs(scores_of(path, rope_freq_base=1e4) - scores_of(path)).max() > 0.1
