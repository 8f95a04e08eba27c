"""Reads the models that Ollama has downloaded. Nothing is ever written there."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from surefoot.chat.formats import FILE_DEFAULT, chat_templates
from surefoot.errors import ModelError, ModelFileError, UnsupportedModelError
from surefoot.server.models.details import read_details
from surefoot.server.models.entry import Entry, Modelfile, normal_name
from surefoot.server.settings import ModelSettings

_LAYER_TYPE = "application/vnd.ollama.image."
_DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")
_LINUX_SERVICE_STORE = "/usr/share/ollama/.ollama/models"

# Older files have no chat template of their own. A marker in Ollama's tells which format it is.
_FORMATS = {
    "<|im_start|>": "chatml",
    "<|start_header_id|>": "llama-3",
    "<<SYS>>": "llama-2",
    "[INST]": "mistral-instruct",
    "<start_of_turn>": "gemma",
    "GPT4 Correct User": "openchat",
    "### Instruction": "alpaca",
    "USER:": "vicuna",
}


class OllamaStore:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        usual = [os.path.expanduser("~/.ollama/models"), _LINUX_SERVICE_STORE]
        chosen = os.environ.get("OLLAMA_MODELS")
        self._roots = [Path(root).absolute() for root in ([chosen] if chosen else usual)]

    def find(self, key: str) -> Entry | None:
        for name, manifest in self._manifests():
            if normal_name(name) == key:
                return self._read(name, manifest)
        return None

    def entries(self) -> list[Entry]:
        """One that cannot be read is left out, and explains itself when it is asked for."""
        entries = []
        for name, manifest in self._manifests():
            with suppress(ModelError):
                entries.append(self._read(name, manifest))
        return entries

    def _manifests(self) -> list[tuple[str, Path]]:
        found = []
        for root in self._roots:
            with suppress(OSError):
                for path in sorted(root.glob("manifests/*/*/*/[!.]*")):
                    registry, namespace, model, tag = path.parts[-4:]
                    name = f"{registry}/{namespace}/{model}:{tag}"
                    name = name.removeprefix("registry.ollama.ai/").removeprefix("library/")
                    found.append((name, path))
        return found

    def _read(self, name: str, manifest: Path) -> Entry:
        try:
            text = manifest.read_bytes()
            contents, blobs = json.loads(text), manifest.parents[4] / "blobs"
            layers = _layers(contents, blobs)
            if "model" not in layers:
                raise UnsupportedModelError(
                    f"{name} in Ollama's store has no GGUF weights: it runs in Ollama's cloud, or "
                    "is kept in another format"
                )
            template, system, messages, parameters = (
                layers[kind].read_text("utf-8") if kind in layers else ""
                for kind in ("template", "system", "messages", "params")
            )
            renderer = _renderer(contents, blobs)
            chat_format, cannot_chat = _chat_format(name, layers["model"], template, renderer)
            modelfile = Modelfile(
                digest=hashlib.sha256(text).hexdigest(),
                template=template,
                system=system,
                messages=[dict(message) for message in json.loads(messages or "[]")],
                parameters=dict(json.loads(parameters or "{}")),
                cannot_chat=cannot_chat,
            )
        except ModelError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelFileError(
                f"{name} in Ollama's store cannot be read ({error}): pull it again with Ollama"
            ) from None
        adapter = str(layers["adapter"]) if "adapter" in layers else None
        changes = {"model": name, "chat_format": chat_format, "lora_path": adapter}
        return Entry(name, layers["model"], self._settings.model_copy(update=changes), modelfile)


def _layers(manifest: Any, blobs: Path) -> dict[str, Path]:
    layers = manifest["layers"] or ()
    return {each["mediaType"].removeprefix(_LAYER_TYPE): _blob(each, blobs) for each in layers}


def _blob(layer: Any, blobs: Path) -> Path:
    if not (digest := _DIGEST.fullmatch(layer["digest"])):
        raise ValueError(f"{layer['digest']!r} is no digest")
    return blobs / f"sha256-{digest[1]}"


def _renderer(manifest: Any, blobs: Path) -> str:
    """The name of the code by which Ollama formats a newer model's chats, with no template."""
    with suppress(FileNotFoundError, KeyError):
        return str(json.loads(_blob(manifest["config"], blobs).read_bytes())["renderer"] or "")
    return ""


def _chat_format(name: str, weights: Path, template: str, renderer: str) -> tuple[str | None, str]:
    """The format to chat in, and why there is none if the file's own will not do either."""
    if FILE_DEFAULT in chat_templates(read_details(weights).strings):
        return None, ""
    if renderer.startswith("qwen"):
        return "chatml", ""
    if is_plain(template) and not renderer:
        return None, ""
    if known := next((each for marker, each in _FORMATS.items() if marker in template), None):
        return known, ""
    place = "Ollama's own code" if renderer else "Go's language"
    return None, (
        f"{name} has a chat template only in {place}, which cannot be run here. Send raw "
        f"prompts, or serve {weights} with --chat_format"
    )


def is_plain(template: str) -> bool:
    """Whether a template of Ollama's leaves the prompt as it is."""
    return re.fullmatch(r"\s*(\{\{-?\s*\.Prompt\s*-?\}\})?\s*", template) is not None
