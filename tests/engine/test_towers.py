"""Towers' handling and their files' faults. `tests/vision` holds them against transformers."""

from dataclasses import replace

import numpy as np
import pytest

from support.decoding import assert_same_bits, open_context
from support.sizes import some_quick
from support.tiny_gguf import Tensor
from support.tiny_vision import FAMILIES, SEEING_SHAPE, SeeingModel
from support.towers import encoded, noise_for, open_tower
from surefoot.errors import (
    InvalidArgumentError,
    ModelError,
    NumericError,
    ProjectorMismatchError,
    SurefootError,
    UnsupportedModelError,
)


def loaded(folder, model, **settings):
    paths = model.write(folder)
    return open_tower(*paths, open_context(paths[0], **settings))


@pytest.mark.parametrize("family", FAMILIES)
def test_threads_and_earlier_images_change_no_bit(tmp_path, family):
    fresh, used = (loaded(tmp_path / str(n), SeeingModel(family), threads=n) for n in (1, 3))
    encoded(used, noise_for(used, 8, 7, seed=1))
    used.begin(noise_for(used, 2, 2, seed=2))
    assert used.advance() is None
    assert_same_bits(encoded(used, noise_for(used)), encoded(fresh, noise_for(fresh)))


@pytest.mark.parametrize("format", ["F16", "BF16"])
def test_a_float_tower_keeps_its_precision_beside_a_quantized_model(tmp_path, format):
    model = SeeingModel("idefics3", "Q4_0")
    model.tower = SeeingModel("idefics3", format).tower
    tower = loaded(tmp_path / "stored", model)
    model.tower.tensors = {name: Tensor.of(t.values()) for name, t in model.tower.tensors.items()}
    exact = encoded(loaded(tmp_path / "exact", model), pixels := noise_for(tower))
    assert np.std(encoded(tower, pixels) - exact) < 1e-3 * np.std(exact)


def test_a_cancel_ends_the_image(tmp_path):
    paths = SeeingModel().write(tmp_path)
    tower = open_tower(*paths, context := open_context(paths[0]))
    expected = encoded(tower, pixels := noise_for(tower))
    tower.begin(pixels)
    context.cancel()
    with pytest.raises(SurefootError, match="cancel"):
        tower.advance()
    context.resume()
    with pytest.raises(InvalidArgumentError, match="no image"):
        tower.advance()
    assert_same_bits(encoded(tower, pixels), expected)


@pytest.mark.parametrize(
    ("family", "height", "width", "words"),
    [
        ("idefics3", 32, 40, "its sides must be 32"),
        ("qwen3vl", 16, 24, "multiples of 16"),
        ("qwen3vl", 0, 16, "multiples of 16"),
        ("qwen3vl", 4096, 4112, "lower image_max_tokens"),
    ],
)
def test_a_size_that_it_cannot_take(tmp_path, family, height, width, words):
    with pytest.raises(InvalidArgumentError, match=words):
        loaded(tmp_path, SeeingModel(family)).begin(np.zeros((height, width, 3), np.uint8))


def test_it_must_be_loaded(tmp_path):
    tower = loaded(tmp_path, SeeingModel())
    tower.unload()
    assert not tower.is_loaded
    with pytest.raises(InvalidArgumentError, match="not loaded"):
        tower.begin(noise_for(tower))


@pytest.mark.parametrize(
    ("family", "options", "words"),
    [
        ("gemma3", {}, "is not for the architecture"),
        ("idefics3", {"shape": replace(SEEING_SHAPE, width=96)}, "embeddings of 96 values"),
    ],
)
def test_another_models_is_refused_by_name(tmp_path, family, options, words):
    model = SeeingModel(metadata={"general.name": "Ours"})
    model.tower = SeeingModel(family, **options).tower
    model.tower.metadata["general.name"] = "Theirs"
    with pytest.raises(ProjectorMismatchError, match=f"Theirs.* another model .*Ours.*{words}"):
        open_tower(*model.write(tmp_path))


def test_an_unknown_kind_is_named(tmp_path):
    model = SeeingModel()
    model.tower.metadata["clip.projector_type"] = "resampler"
    with pytest.raises(UnsupportedModelError, match=r"resampler.*these are: .*idefics3"):
        open_tower(*model.write(tmp_path))


@pytest.mark.parametrize("format", ["F32", "Q8_0"])
@pytest.mark.parametrize("name", ["v.blk.0.attn_k.weight", "v.blk.1.ffn_up.weight"])
def test_a_nan_is_never_laundered(tmp_path, format, name):
    model = SeeingModel("idefics3", "Q8_0")
    model.tower = SeeingModel("idefics3", format).tower
    model.tower.tensors[name].corrupt(np.nan, row=5)
    tower = loaded(tmp_path, model)
    with pytest.raises(NumericError):
        encoded(tower, noise_for(tower))


def damaged(tower):
    """Changes one tensor or setting at a time."""
    for name, tensor in list(tower.tensors.items()):
        if name.startswith("v.blk.1"):
            continue
        values = tensor.values()
        del tower.tensors[name]
        yield name
        for changed in (values[:-1], values[..., :-1], np.concatenate([values, values])):
            tower.tensors[name] = Tensor.of(changed)
            yield name
        tower.tensors[name] = tensor
    for key, value in list(tower.metadata.items()):
        for tower.metadata[key] in (0, 1, 3, 2**31 - 1, "word", [1.0]):
            yield key
        tower.metadata[key] = value


@pytest.mark.parametrize("family", some_quick(FAMILIES, ["qwen3vl"]))
def test_a_damaged_file_is_refused_or_runs(tmp_path, family):
    model = SeeingModel(family)
    text, _ = model.write(tmp_path)
    context, refused = open_context(text), set()
    for index, name in enumerate(damaged(model.tower)):
        path = model.tower.write(tmp_path / f"{index}.gguf")
        try:
            tower = open_tower(text, path, context)
        except ModelError:
            refused.add(name)
        else:
            assert np.isfinite(encoded(tower, noise_for(tower, 1, 2))).all(), name
        path.unlink()
    weights = {name for name in model.tower.tensors if name.endswith(".weight")}
    assert {name for name in weights if not name.startswith("v.blk.1")} <= refused
