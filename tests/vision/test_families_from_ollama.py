"""A file that Ollama's converter writes, with the tower inside, gives transformers' logits."""

import json
import shutil

import pytest
from seeing_checks import assert_sees_as_transformers, expect_the_known_miss

from support import ollama_converter
from support.family_files import Contents, read_contents
from support.hf_vision import VISION_FAMILIES

pytestmark = pytest.mark.full

CENTRED = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
OF_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}


def varied(name, colours=None, **text):
    return VISION_FAMILIES[name].varied(text=text, image_settings=colours or {})


def qwen3(name):
    rope = VISION_FAMILIES[name].text["rope_parameters"] | {"mrope_section": [24, 20, 20]}
    return varied(name, head_dim=128, rope_parameters=rope)


# Its files leave out what all of a family's releases share, so these have the releases' values.
FAMILIES = {
    "qwen35": varied("qwen35"),
    "qwen35moe": varied("qwen35moe"),
    "qwen3vl": qwen3("qwen3vl"),
    "qwen3vlmoe": qwen3("qwen3vlmoe"),
    "qwen25vl": varied("qwen25vl", OF_CLIP),
    "gemma4": varied("gemma4"),
    "gemma4-e": varied("gemma4-e"),
    "gemma3": varied(
        "gemma3",
        CENTRED,
        rope_parameters={
            "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        },
    ),
    "mistral3": varied("mistral3", OF_CLIP),
}


def as_released(name, config):
    """It knows only the spellings of the releases, which transformers no longer saves."""
    text = config["text_config"] | FAMILIES[name].text
    if name in ("qwen3vl", "qwen3vlmoe", "qwen25vl"):
        rope = text.pop("rope_parameters")
        text |= {"rope_theta": rope["rope_theta"], "rope_scaling": rope | {"type": "mrope"}}
    if name == "qwen3vlmoe":
        text["norm_topk_prob"] = True
    if name == "qwen25vl":
        return text | config
    if name == "gemma3":
        config |= {key: text[key] for key in ("num_attention_heads", "num_key_value_heads")}
    return config | {"text_config": text}


@pytest.mark.parametrize("name", FAMILIES)
def test_logits(name, kernel_set, tmp_path, request):
    expect_the_known_miss(request, name, kernel_set)
    family = FAMILIES[name]
    folder = shutil.copytree(family.folder(), tmp_path / "checkpoint")
    config = folder / "config.json"
    config.write_text(json.dumps(as_released(name, json.loads(config.read_text()))))
    ollama_converter.convert(folder, written := tmp_path / "written.gguf")

    # It takes each family to have its published tokenizer, which the tiny models lack.
    theirs, ours = read_contents(written), read_contents(family.files(tmp_path / "ours")[0])
    metadata = {k: v for k, v in theirs.metadata.items() if "tokenizer." not in k and v != []}
    metadata |= {k: v for k, v in ours.metadata.items() if "tokenizer." in k}
    model = Contents(metadata, theirs.tensors).write(tmp_path / "model.gguf")
    assert_sees_as_transformers(family, model)
