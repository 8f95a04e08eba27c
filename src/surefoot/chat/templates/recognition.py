"""Which chat format a file without a template was made for, as its vocabulary shows."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from surefoot.chat.templates.families.plain import DeepSeekR1
from surefoot.text.tokenizer import Tokenizer

# The first whose markers are all there. A vocabulary that grew from another's comes before it.
_BY_MARKERS = (
    ("gemma-4", "<|turn> <turn|>"),
    ("gpt-oss", "<|start|> <|channel|> <|message|>"),
    ("deepseek-r1", DeepSeekR1.question_start),
    ("granite-4", "<|start_of_role|> <tool_call>"),
    ("granite-3", "<|start_of_role|>"),
    ("phi-4", "<|im_start|> <|im_sep|>"),
    ("phi-4-mini", "<|user|> <|end|> <|tool|>"),
    ("phi-3", "<|user|> <|end|>"),
    ("gemma-3", "<start_of_turn>"),
    ("mistral-v13", "[INST] [ARGS] [THINK]"),
    ("mistral-v11", "[INST] [ARGS]"),
    ("mistral-v7", "[INST] [SYSTEM_PROMPT]"),
    ("mistral-v3-tekken", "[INST]"),
    ("llama-3.1", "<|start_header_id|> <|python_tag|>"),
    ("llama-3.0", "<|start_header_id|>"),
    ("openchat", "<|end_of_turn|>"),
    ("qwen-3.5", "<|im_start|> <think> <tts_pad>"),
    ("qwen-3", "<|im_start|> <think>"),
    ("qwen-2.5", "<|im_start|> <tool_call>"),
    ("smollm-2", "<|im_start|> <jupyter_script>"),
    ("chatml-plain", "<|im_start|>"),
)
# These two write "[INST]" as text, so they are known by the id of its middle.
_BY_INST_TOKEN = {25580: "llama-2", 16289: "mistral-v1"}

_CHAT_WORDS = {"chat", "instruct", "it"}
_BASE_WORDS = {"base", "pt", "pretrained"}
# Their makers give a base model the plain name, and add a word for the one that chats.
_NAMED_IF_TUNED = ("gemma", "llama-3", "mistral", "smollm-2")


class Recognised(NamedTuple):
    chat_format: str | None
    is_base: bool  # It has the markers, if at all, only because its tuned relatives use them.


def recognise(metadata: Mapping[str, str], tokenizer: Tokenizer) -> Recognised:
    if name := _by_markers(metadata, tokenizer):
        return Recognised(name, _is_base(name, metadata))
    for token, name in _BY_INST_TOKEN.items():
        if token < tokenizer.size and tokenizer.piece(token) == b"INST":
            return Recognised(name, not _words(metadata) & _CHAT_WORDS)
    return Recognised(None, True)


def gemma4_variant(metadata: Mapping[str, str]) -> str:
    """Only E2B and E4B have an input for each layer."""
    is_small = metadata.get("gemma4.embedding_length_per_layer_input", "0") != "0"
    return "gemma-4-small" if is_small else "gemma-4"


def _by_markers(metadata: Mapping[str, str], tokenizer: Tokenizer) -> str | None:
    def has(markers: str) -> bool:
        return all(marker.encode() in tokenizer.special_tokens for marker in markers.split())

    name = next((name for name, markers in _BY_MARKERS if has(markers)), None)
    architecture = metadata.get("general.architecture", "")
    # A fine-tune that has added ChatML to one of these vocabularies speaks ChatML.
    if name and name.startswith(("gemma-3", "llama", "mistral")) and has("<|im_start|>"):
        name = "smollm-3" if has("<|start_header_id|> <think>") else "chatml-plain"
    match name:
        case "gemma-4":
            return gemma4_variant(metadata)
        case "qwen-3" | "chatml-plain" if architecture == "smollm3":
            return "smollm-3"
        case "qwen-3" | "qwen-2.5" | "chatml-plain" if architecture.startswith("qwen35"):
            return "qwen-3.5"
        case "qwen-3" if "coder" in _words(metadata):
            return "qwen-3-coder"
        case "chatml-plain" if architecture == "qwen2":
            return "qwen-2"
        case "mistral-v3-tekken" if metadata.get("tokenizer.ggml.model") == "llama":
            return "mistral-v3"
    return name


def _is_base(name: str, metadata: Mapping[str, str]) -> bool:
    words = _words(metadata)
    # llama.cpp's converter takes a name apart into these, and a tuned model's has a third part.
    is_plain_name = "general.size_label" in metadata and "general.basename" in metadata
    is_plain_name &= "general.finetune" not in metadata and name.startswith(_NAMED_IF_TUNED)
    return not words & _CHAT_WORDS and (is_plain_name or bool(words & _BASE_WORDS))


def _words(metadata: Mapping[str, str]) -> set[str]:
    names = (metadata.get(f"general.{key}", "") for key in ("name", "finetune"))
    return set(re.findall("[a-z]+", " ".join(names).lower()))
