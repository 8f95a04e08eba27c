"""From the same picture files, a tiny model of each family gives transformers' logits."""

import re

import pytest
from PIL import Image, ImageOps
from seeing_checks import assert_sees_as_transformers, expect_the_known_miss, seen

from support.family_files import Contents, read_contents
from support.hf_vision import VISION_FAMILIES
from support.sizes import some_quick
from support.tolerances import INTEGER_TOLERANCE, TOLERANCE, distance, usual_distance
from surefoot.store import convert_model

QUICK = ["qwen35", "qwen3vl", "qwen25vl", "gemma4", "gemma4-e", "gemma3", "smolvlm"]
QUICK += ["mistral3", "llava"]
every_family = pytest.mark.parametrize("name", VISION_FAMILIES)


def formats_in(path):
    return {tensor.format for tensor in read_contents(path).tensors.values()}


@pytest.mark.parametrize("name", some_quick(VISION_FAMILIES, QUICK))
def test_from_our_converter(name, tmp_path):
    model, mmproj = VISION_FAMILIES[name].files(tmp_path)
    assert_sees_as_transformers(VISION_FAMILIES[name], model, mmproj=mmproj)


@pytest.mark.full
@every_family
def test_the_tower_is_converted_at_the_first_picture(name, kernel_set, tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path))
    family = VISION_FAMILIES[name]
    model = convert_model(family.folder(), weight_format="f32", progress=False, vision=False)
    assert [*tmp_path.rglob("*.gguf")] == [model]
    assert_sees_as_transformers(family, model, "one")


@pytest.mark.full
@every_family
def test_from_llama_cpps_converter(name):
    model, mmproj = VISION_FAMILIES[name].peer_files()
    assert_sees_as_transformers(VISION_FAMILIES[name], model, mmproj=mmproj)


@pytest.mark.full
@every_family
@pytest.mark.parametrize("weight_format", ["f16", "bf16"])
def test_a_projector_in_16_bits(name, weight_format, kernel_set, tmp_path, request):
    expect_the_known_miss(request, name, kernel_set)
    family = VISION_FAMILIES[name]
    model, _ = family.files(tmp_path / "exact")
    _, mmproj = family.files(tmp_path, weight_format)
    assert weight_format.upper() in formats_in(mmproj)
    assert_sees_as_transformers(family, model, mmproj=mmproj)


@pytest.mark.full
@every_family
def test_a_projector_in_8_bits(name, kernel_set, tmp_path):
    """Random layers amplify rounding, so the measure is what rounding only the weights costs."""
    family = VISION_FAMILIES[name].in_whole_blocks()
    (model, _), (_, small) = family.files(tmp_path), family.files(tmp_path / "small", "q8_0")
    assert "Q8_0" in formats_in(small)

    def error(mmproj):
        _, logits = seen(model, family.messages("several"), mmproj=mmproj, **family.options)
        return usual_distance(logits, family.answer("several").logits)

    of_weights = error(read_contents(small).decoded().write(tmp_path / "decoded.gguf"))
    assert of_weights < INTEGER_TOLERANCE
    # The inputs of each product are rounded too, and as coarsely.
    assert error(small) < 2 * of_weights


UNUSUAL = {
    "qwen3vl: most pixels": {
        "image_settings": {"size": {"shortest_edge": 4096, "longest_edge": 12_288}}
    },
    "qwen25vl: least pixels": {
        "image_settings": {"size": {"shortest_edge": 50_176, "longest_edge": 2**20}}
    },
    "qwen3vl: no normalizing": {"image_settings": {"do_normalize": False}},
    "gemma4: pooling": {
        "vision": {"pooling_kernel_size": 2},
        "image_settings": {"pooling_kernel_size": 2},
    },
    "gemma3: pooling": {
        "wrapper": {"mm_tokens_per_image": 64},
        "settings": {"image_seq_length": 64},
    },
    "smolvlm: one tile": {"image_settings": {"size": {"longest_edge": 96}}},
    "mistral3: longest edge": {"image_settings": {"size": {"longest_edge": 112}}},
    "mistral3: biases": {"wrapper": {"multimodal_projector_bias": True}},
    "llava: last layer": {"wrapper": {"vision_feature_layer": -1}},
    "llava: first layer": {"wrapper": {"vision_feature_layer": 1}},
    "llava: exact GELU": {"vision": {"hidden_act": "gelu"}},
}


@pytest.mark.full
@pytest.mark.parametrize("case", UNUSUAL)
def test_unusual_settings(case, tmp_path):
    family = VISION_FAMILIES[case.partition(":")[0]].varied(**UNUSUAL[case])
    model, mmproj = family.files(tmp_path)
    assert_sees_as_transformers(family, model, mmproj=mmproj)


@pytest.mark.full
@pytest.mark.parametrize("name", ["llava", "gemma3", "smolvlm", "qwen2vl", "qwen25vl"])
def test_older_files_swap_the_names_of_up_and_down(name, tmp_path):
    model, mmproj = VISION_FAMILIES[name].files(tmp_path)
    usual, other = read_contents(mmproj), {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    tensors = {
        re.sub("|".join(other), lambda found: other[found[0]], key): tensor
        for key, tensor in usual.tensors.items()
    }
    # The first files were all LLaVA's, and name neither their kind nor the layer that they use.
    absent = ("clip.projector_type", "clip.vision.feature_layer") if name == "llava" else ()
    metadata = {key: value for key, value in usual.metadata.items() if key not in absent}
    older = Contents(metadata, tensors).write(tmp_path / "older.gguf")
    assert_sees_as_transformers(VISION_FAMILIES[name], model, mmproj=older)


@pytest.mark.full
@every_family
def test_the_tolerance_tells_pictures_apart(name, tmp_path):
    """Or a model that ignored them would pass."""
    family = VISION_FAMILIES[name]
    model, mmproj = family.files(tmp_path)
    messages = family.messages("one")
    source = messages[0]["content"][1]["image_url"]
    with Image.open(source["url"]) as picture:
        source["url"] = ImageOps.mirror(picture)
    _, logits = seen(model, messages, mmproj=mmproj, **family.options)
    assert distance(logits[-1:], family.answer("one").logits[-1:]) > 2 * TOLERANCE
