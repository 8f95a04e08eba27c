"""From a model's settings to a `Llama`."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from surefoot.chat.templates.formats import chat_templates, check_format
from surefoot.compat import chat_handlers
from surefoot.errors import InvalidArgumentError
from surefoot.llama import Llama
from surefoot.llama_cache import LlamaDiskCache, LlamaRAMCache
from surefoot.llama_speculative import LlamaPromptLookupDecoding
from surefoot.llama_tokenizer import LlamaHFTokenizer
from surefoot.model import arguments, configuring
from surefoot.model.chatting import ChatHandler
from surefoot.model.loading import ModelSource, find_adapter, open_source
from surefoot.model.overrides import checked_overrides
from surefoot.native.forecast import forecast
from surefoot.scheduler.embedding_job import Pooling
from surefoot.server.tasks import PROMPT_LOOKUP
from surefoot.store.cache import cache_root

# Unless a context was asked for, no other model is unloaded for a longer one than this.
_AMPLE_CONTEXT = 8192

_SHARED_WITH_DRAFT = ("device", "main_gpu", "n_threads", "use_mmap", "verbose", "on_device_error")


def fits(path: Path, settings: Mapping[str, Any]) -> bool:
    """Whether unloading other models would gain nothing."""
    options = arguments.bound(Llama.__init__, path, **_keywords(settings))
    adapter_path = find_adapter(options["lora_path"]) if options["lora_path"] else None
    source = ModelSource(path, checked_overrides(options["kv_overrides"]), adapter_path)
    with open_source(source) as (file, adapter):
        plan = forecast(file, replace(configuring.checked_settings(options), adapter=adapter))
    wanted = options["n_ctx"] or min(plan.trained_context_length, _AMPLE_CONTEXT)
    on_gpus = sum(each.layer_count for each in plan.devices if each.device != "cpu")
    on_cpu = sum(each.layer_count for each in plan.devices) - on_gpus
    is_split = on_cpu > 0 and 0 < on_gpus != options["n_gpu_layers"]
    is_split |= options["n_cpu_moe"] is None and any(d.guest_layer_count for d in plan.devices)
    is_crowded_out = on_gpus == 0 and "memory" in plan.notice
    is_streamed = any(each.streamed_bytes for each in plan.devices)
    return not (is_split or is_crowded_out or is_streamed or plan.affordable_length < wanted)


def load(path: Path, settings: Mapping[str, Any]) -> Llama:
    keywords = _keywords(settings)
    if handler := _chat_handler(settings):
        keywords |= {"chat_handler": handler, "chat_format": None}
    if name := settings["hf_pretrained_model_name_or_path"]:
        keywords["tokenizer"] = LlamaHFTokenizer.from_pretrained(name)
    if settings["draft_model"]:
        keywords["draft_model"] = _draft_model(settings, keywords)
    llm = Llama(path, **keywords)

    if chat_format := keywords.get("chat_format"):
        check_format(chat_templates(llm.metadata), chat_format)
    if llm.pooling_type() == Pooling.NONE:  # Clients of either protocol expect one vector.
        pooling = Pooling.LAST if llm._runner.scheduler.context.is_causal else Pooling.MEAN
        llm.context_params = replace(llm.context_params, pooling_type=pooling)
    if settings["cache"] and settings["cache_type"] == "disk":
        llm.set_cache(LlamaDiskCache(cache_root() / "prompts", settings["cache_size"]))
    elif settings["cache"]:
        llm.set_cache(LlamaRAMCache(settings["cache_size"]))
    return llm


def _keywords(settings: Mapping[str, Any]) -> dict[str, Any]:
    known = inspect.signature(Llama).parameters
    given = {name: value for name, value in settings.items() if name in known and value is not None}
    return given | {
        "draft_model": None,
        "embedding": True,
        "logits_all": False,  # Logprobs do not need it.
        "vocab_only": False,
        "on_device_error": "raise",  # A new process is the cure.
    }


def _draft_model(
    settings: Mapping[str, Any], keywords: Mapping[str, Any]
) -> Llama | LlamaPromptLookupDecoding:
    if settings["draft_model"] == PROMPT_LOOKUP:
        return LlamaPromptLookupDecoding(num_pred_tokens=settings["draft_model_num_pred_tokens"])
    options = {name: keywords[name] for name in _SHARED_WITH_DRAFT if name in keywords}
    if keywords.get("n_gpu_layers") == 0:
        options["n_gpu_layers"] = 0
    return Llama(settings["draft_model"], **options)


def _chat_handler(settings: Mapping[str, Any]) -> ChatHandler | None:
    if settings["chat_format"] == "hf-autotokenizer":
        name = settings["hf_pretrained_model_name_or_path"]
        return chat_handlers.hf_autotokenizer_to_chat_completion_handler(name)
    if settings["chat_format"] != "hf-tokenizer-config":
        return None
    path = Path(settings["hf_tokenizer_config_path"])
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(f"Cannot read {path}: {error}") from None
    return chat_handlers.hf_tokenizer_config_to_chat_completion_handler(config)
