"""From a model's settings to a `Model`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot.chat.templates.formats import chat_templates, check_format
from surefoot.chat.templates.formatters import TemplateFormatter
from surefoot.chat.templates.tokenizer_configs import pretrained_config, template_in
from surefoot.errors import InvalidArgumentError
from surefoot.llama_cache import LlamaDiskCache, LlamaRAMCache
from surefoot.llama_speculative import LlamaPromptLookupDecoding
from surefoot.llama_tokenizer import LlamaHFTokenizer
from surefoot.model import drafting
from surefoot.model.model import Model
from surefoot.model.options.load import LoadOptions
from surefoot.scheduler.heads import Pooling
from surefoot.server.log import logger
from surefoot.server.tasks import PROMPT_LOOKUP
from surefoot.store.cache import cache_root


def load(path: Path, settings: Mapping[str, Any]) -> Model:
    """It does not recover from a GPU's failure, since a new process is the cure."""
    options, formatter = LoadOptions.of(settings), _formatter(settings)
    if is_lookup := options.draft_model == PROMPT_LOOKUP:
        options.draft_model = None
    model = Model(path, options, recovers=False)
    logger.info("Loaded %s", path)
    shared = model.settings
    if formatter:
        shared.chat_format, shared.formatter = None, formatter
    elif options.chat_format:
        check_format(chat_templates(model.metadata), options.chat_format)
    if name := settings["hf_pretrained_model_name_or_path"]:
        tokenizer = LlamaHFTokenizer.from_pretrained(name)
        shared.tokenize, shared.detokenize = tokenizer.tokenize, tokenizer.detokenize
    if is_lookup:
        lookup = LlamaPromptLookupDecoding(num_pred_tokens=settings["draft_model_num_pred_tokens"])
        shared.drafter = drafting.drafter(lookup, model)
    if settings["cache"] and settings["cache_type"] == "disk":
        shared.cache = LlamaDiskCache(cache_root() / "prompts", settings["cache_size"])
    elif settings["cache"]:
        shared.cache = LlamaRAMCache(settings["cache_size"])
    if model.pooling == Pooling.NONE:  # Clients of either protocol expect one vector.
        model.pooling = Pooling.LAST if model.context.is_causal else Pooling.MEAN
    return model


def _formatter(settings: Mapping[str, Any]) -> TemplateFormatter | None:
    if settings["chat_format"] == "hf-autotokenizer":
        config = pretrained_config(settings["hf_pretrained_model_name_or_path"])
    elif settings["chat_format"] == "hf-tokenizer-config":
        path = Path(settings["hf_tokenizer_config_path"])
        try:
            config = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InvalidArgumentError(f"Cannot read {path}: {error}") from None
    else:
        return None
    return TemplateFormatter(*template_in(config))
