"""With the published sizes, pixels and ids are exactly those of transformers' processors."""

import json

import numpy as np
import pytest
from published_towers import TOWERS, layout_of, shown, tiles_of, tokenizer_with_markers

from support.pictures import asking, noise
from support.shared_data import published_template, published_vocabulary
from surefoot.chat.prompter import ChatPrompter
from surefoot.native.model_file import ModelFile
from surefoot.text.tokenizer import Tokenizer

pytestmark = pytest.mark.full

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
# Among them are sides that round to even, and those whose aspect rounds to one more row of tiles.
SIZES = [
    (640, 480),
    (333, 777),
    (20, 30),
    (80, 112),
    (70, 98),
    (1920, 1080),
    (1100, 9),
    (3000, 2001),
]
SIZES += [tuple(size) for size in np.random.default_rng(0).integers(30, 1400, (6, 2)).tolist()]


def processed(name, picture, **settings):
    import transformers

    processor = getattr(transformers, f"{name}ImageProcessorPil")(**settings)
    return processor([picture], do_rescale=False, do_normalize=False, return_tensors="np")


def qwen(picture, cell, most=4096):
    bounds = {"shortest_edge": 8 * cell**2, "longest_edge": most * cell**2}
    result = processed("Qwen2VL", picture, patch_size=(patch := cell // 2), size=bounds)
    _, rows, columns = result["image_grid_thw"][0] // 2
    patches = result["pixel_values"].reshape(rows, columns, 2, 2, 3, 2, patch, patch)
    first_frame = patches[:, :, :, :, :, 0].transpose(0, 2, 5, 1, 3, 6, 4)
    return [first_frame.reshape(rows * cell, columns * cell, 3)]


def gemma4(picture, most=280):
    result = processed("Gemma4", picture, max_soft_tokens=most)
    columns, rows = result["image_position_ids"][0].max(axis=0) + 1
    patches = result["pixel_values"][0, : rows * columns].reshape(rows, columns, 16, 16, 3)
    return [patches.transpose(0, 2, 1, 3, 4).reshape(16 * rows, 16 * columns, 3)]


def whole(name, picture, **settings):
    pixels = processed(name, picture, **settings)["pixel_values"]
    return list(np.moveaxis(pixels.reshape(-1, *pixels.shape[-3:]), 1, -1))


def idefics3(picture, side, edge):
    sizes = {"size": {"longest_edge": edge}, "max_image_size": {"longest_edge": side}}
    return whole("Idefics3", picture, **sizes)


PROCESSORS = {
    "qwen3": lambda picture: qwen(picture, 32),
    "qwen2.5": lambda picture: qwen(picture, 28),
    "gemma4": gemma4,
    "gemma3": lambda picture: whole("Gemma3", picture, size={"height": 896, "width": 896}),
    "smolvlm": lambda picture: idefics3(picture, 512, 2048),
    "smolvlm-2b": lambda picture: idefics3(picture, 378, 1512),
    "mistral3": lambda picture: whole(
        "Pixtral", picture, size={"longest_edge": 1540}, patch_size={"height": 28, "width": 28}
    ),
    "llava": lambda picture: whole(
        "Llava", picture, size={"shortest_edge": 336}, crop_size=336, do_pad=True
    ),
}


def assert_same_tiles(layout, picture, expected):
    for tile, pixels in zip(tiles_of(layout, picture), expected, strict=True):
        np.testing.assert_array_equal(tile.pixels, pixels)


@pytest.mark.parametrize("name", TOWERS)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_pixels(name, size):
    assert_same_tiles(layout_of(name), noise(*size), PROCESSORS[name](noise(*size)))


@pytest.mark.parametrize("most", [70, 140, 560, 1120])
def test_pixels_within_a_budget(most):
    picture = noise(1500, 1000)
    assert_same_tiles(layout_of("gemma4", max_tokens=most), picture, gemma4(picture, most))
    assert_same_tiles(layout_of("qwen3", max_tokens=most), picture, qwen(picture, 32, most))


PICTURES = [noise(100, 70), noise(90, 200), noise(64, 64)]
TURNS = [
    ("system", ["Be brief."]),
    ("user", [PICTURES[0], "What is this? "]),
    ("assistant", ["Noise."]),
    ("user", ["And these:\n", PICTURES[1], PICTURES[2], "\nWhich is larger?"]),
]
# As transformers takes them.
THEIR_MESSAGES = [
    {
        "role": role,
        "content": parts[0]
        if role == "system"
        else [
            {"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in parts
        ],
    }
    for role, parts in TURNS
]


def our_ids(name, tokenizer, template):
    prompter = ChatPrompter({"tokenizer.chat_template": template}, tokenizer)
    messages = [asking(*parts, role=role) for role, parts in TURNS]
    return shown(
        prompter.plan(messages, chat_format=None, layout=lambda: layout_of(name, tokenizer))
    )


def test_smolvlms_ids(tmp_path):
    import huggingface_hub
    import transformers

    from support.hf_tokenizers import convert_vocabulary

    folder = huggingface_hub.snapshot_download(SMOLVLM, allow_patterns=["*.json", "merges.txt"])
    with open(f"{folder}/chat_template.json") as file:
        template = json.load(file)["chat_template"]
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
        image_seq_len=64,
        chat_template=template,
    )
    text = processor.apply_chat_template(THEIR_MESSAGES, add_generation_prompt=True)
    [expected] = processor(text=[text], images=[PICTURES])["input_ids"]
    convert_vocabulary(folder, path := tmp_path / "vocabulary.gguf")
    assert our_ids("smolvlm", Tokenizer(ModelFile(path)), template) == list(expected)


ROWS = {
    "gemma4": (
        "<|image|>",
        lambda rows, columns: f"<|image>{'<|image|>' * rows * columns}<image|>",
    ),
    "qwen3": ("<|image_pad|>", lambda rows, columns: "<|image_pad|>" * rows * columns),
    "mistral3": (
        "[IMG]",
        lambda rows, columns: "[IMG_BREAK]".join(["[IMG]" * columns] * rows) + "[IMG_END]",
    ),
}


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("gemma4", "google-gemma-4-31B-it"),
        ("qwen3", "Qwen3.5-4B"),
        ("mistral3", "Mistral-Small-3.2-24B-Instruct-2506"),
        ("mistral3", "mistralai-Ministral-3-14B-Reasoning-2512"),
    ],
)
def test_ids_with_a_published_template(name, template, tmp_path):
    """These processors need torchvision. They only spell the grid out, and tokenize the whole."""
    from transformers.utils.chat_template_utils import render_jinja_template

    tokenizer, template = tokenizer_with_markers(tmp_path), published_template(template)
    if name == "gemma4":
        tokenizer = Tokenizer(ModelFile(published_vocabulary("gemma-4")))
    tokens = {
        f"{end}_token": tokenizer.piece(getattr(tokenizer, end), special=True).decode()
        for end in ("bos", "eos")
    }
    [text], _ = render_jinja_template(
        [THEIR_MESSAGES], chat_template=template, add_generation_prompt=True, **tokens
    )
    placeholder, spelled = ROWS[name]
    text, *rest = text.split(placeholder)
    for picture, after in zip(PICTURES, rest, strict=True):
        [pixels] = PROCESSORS[name](picture)
        text += spelled(*(side // TOWERS[name][1] for side in pixels.shape[:2])) + after
    assert our_ids(name, tokenizer, template) == tokenizer.tokenize_prompt(text)
