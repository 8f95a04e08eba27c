"""What an entry asks of the model that loads it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from surefoot.store.entry import Entry, Modelfile
from surefoot.store.file_kinds import kind_of_file


def prepared(
    entry: Entry, chosen: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], Modelfile]:
    """The options for loading that it adds to those `chosen`, and its defaults, with any reason
    why it cannot chat."""
    chosen = chosen or {}
    overrides = chosen.get("kv_overrides") or {}
    has_format = chosen.get("chat_format") or "tokenizer.chat_template" in overrides
    options: dict[str, Any] = {}
    if entry.adapters and not chosen.get("lora_path"):
        options["lora_path"] = str(entry.adapters[0])
        if others := {f"adapter-{at}": str(path) for at, path in enumerate(entry.adapters[1:], 2)}:
            options["lora_adapters"] = others | (chosen.get("lora_adapters") or {})
            options["lora_scales"] = dict.fromkeys(others, 1.0) | (chosen.get("lora_scales") or {})
    if entry.draft and not chosen.get("draft_model") and _can_draft(entry):
        options["draft_model"] = str(entry.draft)
    if entry.projector and not chosen.get("mmproj") and chosen.get("vision") is not False:
        options["mmproj"] = str(entry.projector)
    if entry.context_length and not chosen.get("n_ctx"):
        options["n_ctx"] = entry.context_length
    modelfile = entry.modelfile
    if has_format or not (modelfile.template or modelfile.renderer):
        return options, modelfile

    from surefoot.store.catalog.ollama_prompts import TEMPLATE_KEY, prompting_of

    prompting = prompting_of(entry.path, modelfile.template, modelfile.renderer)
    if prompting.chat_format:
        options["chat_format"] = prompting.chat_format
    if prompting.template:
        options["kv_overrides"] = {TEMPLATE_KEY: prompting.template, **overrides}
    if prompting.cannot_chat:
        reason = (
            f"{entry.name} cannot chat: {prompting.cannot_chat}. Send raw prompts, or load it "
            "with --chat_format"
        )
        modelfile = replace(modelfile, cannot_chat=reason)
    return options, modelfile


def _can_draft(entry: Entry) -> bool:
    """A draft changes no answer, so one of a kind that the engine lacks must not fail the load."""
    from surefoot.store.catalog.details import read_details

    if entry.draft is None or (kind := kind_of_file(entry.draft)) is None:
        return False
    architecture = read_details(entry.draft).architecture
    return kind == "model" or not architecture.startswith(("eagle", "dflash", "dspark", "clip"))
