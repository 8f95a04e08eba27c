"""Builds a row of hf_vision.py in transformers, and asks transformers about pictures."""

import copy
import inspect
import json
import re
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image

from support import pictures
from support.hf_building import random_weight
from support.hf_models import save_tokenizer
from support.hf_releases import edited_tensors
from support.hf_vision import CONVERSATIONS, Answer, VisionFamily, messages_of, picture_path
from support.tiny_vision import seeing_template

_NESTED = re.compile(r"^vision_tower\.(embeddings|encoder|pre_layrnorm|post_layernorm)")
_CLAMP = 1.5  # Of values that spread over about 1.4, so that each bound matters.


class _PixtralProcessor(transformers.LlavaProcessor):
    """transformers' own needs torchvision. It only spells out the grid, which the model checks."""

    def replace_image_token(self, image_inputs: Any, image_idx: int, **_: Any) -> str:
        cell = self.image_processor.patch_size["width"]
        rows, columns = (int(side) // cell for side in image_inputs["image_sizes"][image_idx])
        return "[IMG_BREAK]".join(["[IMG]" * columns] * rows) + "[IMG_END]"


@torch.no_grad()
def build(family: VisionFamily, destination: Path) -> None:
    folder = destination / "checkpoint"
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    processor = make_processor(family, folder)
    processor.tokenizer.save_pretrained(folder)
    processor.image_processor.save_pretrained(folder)
    model = _random_model(family, processor.tokenizer)
    transformers.utils.logging.disable_progress_bar()
    model.save_pretrained(folder)
    _as_released(folder, model.config.model_type)
    for name, turns in CONVERSATIONS.items():
        for size in (part for _, parts in turns for part in parts if not isinstance(part, str)):
            pictures.noise(*size).save(picture_path(size, destination))
        answer = answer_of(model, processor, messages_of(name, destination))
        np.savez(destination / f"{name}.npz", **answer._asdict())


def make_processor(family: VisionFamily, folder: Path) -> Any:
    processing = family.processing
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=(plain := save_tokenizer(folder)).backend_tokenizer,
        extra_special_tokens={f"{role}_token": text for role, text in processing.markers.items()},
        bos_token=plain.bos_token,
        eos_token=plain.eos_token,
        pad_token=plain.bos_token,
        chat_template=seeing_template(processing.placeholder),
    )
    is_pixtral = processing.processor == "PixtralProcessor"
    kind = _PixtralProcessor if is_pixtral else getattr(transformers, processing.processor)
    image_processor = getattr(transformers, processing.image_processor)(**processing.image_settings)
    # Those for video need torchvision.
    others = inspect.signature(kind).parameters.keys() & {"video_processor", "feature_extractor"}
    with mock.patch.object(kind, "check_argument_for_proper_class"):
        return kind(
            tokenizer=tokenizer,
            image_processor=image_processor,
            chat_template=tokenizer.chat_template,
            **dict.fromkeys(others),
            **processing.settings,
        )


def published_idefics3(folder: Path) -> tuple[Any, Any]:
    """The model in F32, and its processor, with the image processor that needs no torchvision."""
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
        image_seq_len=json.loads((folder / "processor_config.json").read_text())["image_seq_len"],
        chat_template=json.loads((folder / "chat_template.json").read_text())["chat_template"],
    )
    model_class = transformers.Idefics3ForConditionalGeneration
    return model_class.from_pretrained(folder, dtype=torch.float32), processor


@torch.no_grad()
def answer_of(model: Any, processor: Any, messages: list[dict[str, Any]], **options: Any) -> Answer:
    """`messages` are in OpenAI's shape, and name files. `options` are the processor's."""
    messages, images = copy.deepcopy(messages), []
    for part in (part for message in messages for part in message["content"]):
        if part["type"] == "image_url":
            with Image.open(part.pop("image_url")["url"]) as image:
                images.append(image.copy())
            part["type"] = "image"
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    inputs = processor(text=[text], images=[images], return_tensors="pt", **options)
    if model.config.model_type == "gemma4_unified":
        inputs["attention_mask"] = _masks_for_generating(model, inputs)
    taken: dict[str, Any] = {}
    decoder = getattr(model.model, "language_model", None) or model.model.text_model
    with decoder.register_forward_pre_hook(lambda _, __, kw: taken.update(kw), with_kwargs=True):
        logits = model(**inputs).logits[0]
    is_picture = inputs.input_ids[0] == model.config.image_token_id
    slices = [taken["inputs_embeds"][0, is_picture], *(taken.get("deepstack_visual_embeds") or ())]
    arrays = inputs.input_ids[0], is_picture, torch.cat(slices, dim=1), logits
    return Answer(*(array.numpy() for array in arrays))


def _masks_for_generating(model: Any, inputs: Any) -> dict[str, Any]:
    """The class has two ways to mask a picture. These are two-way only in the layers with a window,
    as in the other Gemma 4 and in llama.cpp. Those that `forward` makes are so in every layer."""
    return model.create_masks_for_generate(
        model.config,
        inputs_embeds=torch.empty(*inputs.input_ids.shape, 0),
        attention_mask=inputs.attention_mask,
        cache=None,
        position_ids=None,
        mm_token_type_ids=inputs.mm_token_type_ids,
    )


def _as_released(folder: Path, model_type: str) -> None:
    """SigLIP and CLIP are a level deeper than transformers saves them, and Qwen3-VL's experts
    are transposed."""
    with edited_tensors(folder) as tensors:
        for name in list(tensors):
            tensor = tensors.pop(name)
            released = _NESTED.sub(r"vision_tower.vision_model.\1", name)
            is_turned = model_type == "qwen3_vl_moe" and ".experts." in name
            tensors[released] = tensor.mT if is_turned else tensor


def _random_model(family: VisionFamily, tokenizer: Any) -> Any:
    model_class = getattr(transformers, family.model_class)
    special = {f"{k}_token_id": getattr(tokenizer, f"{k}_token_id") for k in ("bos", "eos", "pad")}
    text = {"vocab_size": len(tokenizer), **special, **family.text}
    if "vocab_size_per_layer_input" in text:
        text["vocab_size_per_layer_input"] = len(tokenizer)
    roles = family.processing.markers.keys() & {"image", "video", "vision_start", "vision_end"}
    settings = {
        "text_config": text,
        "vision_config": family.vision,
        "tie_word_embeddings": text["tie_word_embeddings"],
        **{f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in sorted(roles)},
        **family.wrapper,
    }
    config = model_class.config_class(**copy.deepcopy(settings), attn_implementation="eager")
    model = model_class(config).eval()
    for name, weight in model.state_dict().items():
        gain = next((gain for end, gain in family.gains.items() if name.endswith(end)), 1)
        weight.copy_((gain * _random_weight(name, weight)).bfloat16())
    return model


def _random_weight(name: str, initial: torch.Tensor) -> torch.Tensor:
    if name.endswith(("_min", "_max")):
        return (_CLAMP + torch.rand(())) * (1 if name.endswith("_max") else -1)
    if "pos_embed" in name or "position_embedding" in name or name.endswith("class_embedding"):
        return torch.randn(initial.shape)
    if initial.ndim > 3:  # A convolution's inputs are on several axes.
        return random_weight(name, initial.flatten(1)).view_as(initial)
    return random_weight(name, initial)
