"""Models as `tags`, `ps` and `show` describe them."""

import hashlib
import json
import math
import time
from contextlib import suppress

from surefoot.chat.templates.families import FAMILY_FORMATS
from surefoot.errors import ModelError
from surefoot.native.model_file import ArrayValue, MetadataValue
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Json, timestamp
from surefoot.server.worker.messages import Status
from surefoot.store.catalog import Recipe, print_modelfile
from surefoot.store.catalog.details import Details, read_details, recognised_format

_FOR_EVER = 100 * 365 * 86400
_THINKING_WORDS = ("think", "reasoning", "thought")
_INFILL_KEYS = ("tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id")


def tags(entries: list[Entry]) -> list[Json]:
    found = []
    for entry in entries:
        with suppress(ModelError):  # A request for it gets the reason.
            found.append(_summary(entry))
    return found


def loaded(entry: Entry, status: Status, seconds_left: float) -> Json:
    sizes = [
        (each.device, each.weight_bytes + each.mapped_bytes + each.cache_bytes + each.scratch_bytes)
        for each in status.placement
    ]
    return next(iter(tags([entry])), _names(entry)) | {
        "size": sum(size for _, size in sizes) + status.tower_bytes,
        "size_vram": sum(size for device, size in sizes if device != "cpu"),
        "devices": [
            {"device": name, "size": size, "layers": len(each.layers)}
            for (name, size), each in zip(sizes, status.placement, strict=True)
        ],
        "context_length": status.context_length,
        "expires_at": timestamp(time.time() + min(seconds_left, _FOR_EVER)),
    }


def shown(entry: Entry) -> Json:
    details, modelfile = read_details(entry.path), entry.modelfile
    info = {
        key: _plain(value)
        for key, value in details.metadata.items()
        if not key.startswith("tokenizer.chat_template")
    }
    if length := details.summary.embedding_length:  # Clients size their indexes by this key.
        info[f"{details.architecture}.embedding_length"] = length
    parameters = [
        f"{key:<30} {json.dumps(value, ensure_ascii=False)}"
        for key, values in modelfile.parameters.items()
        for value in (values if isinstance(values, list) else [values])
    ]
    return {
        "modelfile": print_modelfile(Recipe(_names(entry)["name"], modelfile)),
        "license": "\n".join(modelfile.licenses),
        "messages": list(modelfile.messages),
        "parameters": "\n".join(parameters),
        "template": _template(entry),
        "system": modelfile.system,
        "details": _details(details),
        "model_info": info | {"general.parameter_count": details.summary.parameters},
        "capabilities": _capabilities(entry, details),
        "modified_at": timestamp(details.modified),
    }


def _template(entry: Entry) -> str:
    is_translated = entry.modelfile.template and entry.settings.kv_overrides
    return ("" if is_translated else entry.template()) or entry.modelfile.template


def _names(entry: Entry) -> Json:
    name = entry.name if ":" in entry.name.rpartition("/")[2] else f"{entry.name}:latest"
    return {"name": name, "model": name}


def _summary(entry: Entry) -> Json:
    details = read_details(entry.path)
    # Hashing the weights would take minutes. Apps only use it to tell models apart.
    identity = ascii((entry.name, str(entry.path), details.summary.file_bytes, details.modified))
    return _names(entry) | {
        "modified_at": timestamp(details.modified),
        "size": details.summary.file_bytes,
        "digest": entry.modelfile.digest or hashlib.sha256(identity.encode()).hexdigest(),
        "details": _details(details),
        "capabilities": _capabilities(entry, details),
    }


def _details(details: Details) -> Json:
    import gguf

    level = next(iter(details.summary.formats), "")
    if isinstance(mix := details.metadata.get("general.file_type"), int):  # Such as Q4_K_M.
        with suppress(ValueError):
            level = gguf.LlamaFileType(mix).name.partition("_")[2] or level
    count = details.summary.parameters
    return {
        "parent_model": "",
        "format": "gguf",
        "family": details.architecture,
        "families": [details.architecture],
        "parameter_size": f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.2f}M",
        "quantization_level": level,
    }


def _capabilities(entry: Entry, details: Details) -> list[str]:
    metadata, architecture = details.metadata, details.architecture
    is_encoder = metadata.get(f"{architecture}.attention.causal") is False
    if is_encoder or f"{architecture}.pooling_type" in metadata:
        return ["embedding"]
    chats = not (entry.is_base() or entry.modelfile.cannot_chat)
    has = {
        "completion": True,
        "tools": chats,
        "thinking": chats and _thinks(entry, _template(entry)),
        "vision": entry.can_see(),
        "insert": any(key in metadata for key in _INFILL_KEYS),
    }
    return [name for name, is_there in has.items() if is_there]


def _thinks(entry: Entry, template: str) -> bool:
    name = entry.settings.chat_format
    if template and name not in FAMILY_FORMATS:
        return any(word in template.lower() for word in _THINKING_WORDS)
    family = FAMILY_FORMATS.get(name or recognised_format(entry.path).chat_format or "")
    return bool(family and family.thought_end)


def _plain(value: MetadataValue) -> object:
    is_beyond_json = isinstance(value, float) and not math.isfinite(value)
    return None if is_beyond_json or isinstance(value, ArrayValue) else value
