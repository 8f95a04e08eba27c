"""Which LoRA adapters a request gets. It can name only those that its model is configured with."""

from collections.abc import Sequence
from dataclasses import replace

from surefoot.model.adapter_choice import LoraChoice, adapters_in, set_of
from surefoot.model.requests import EmbedRequest
from surefoot.server.catalog.entry import Entry
from surefoot.server.tasks import Generate, Rank, Task


def adapter_entries(models: Sequence[Entry]) -> dict[str, Entry]:
    """Each named adapter is also a model's name, as in vLLM. The first model to have it counts."""
    return {
        name: replace(entry, lora=name)
        for entry in reversed(models)
        for name in entry.settings.lora_adapters or ()
    }


def scales_of(entry: Entry, choice: LoraChoice) -> dict[int, float]:
    """By id, which is the same in every worker that loads the model."""
    return dict(set_of(choice, adapters_in(entry.settings)))


def with_adapters(task: Task, entry: Entry, usual: LoraChoice | None) -> Task:
    """Fixed here, so that a worker which takes the task over applies the same."""
    if isinstance(task, Rank):
        return replace(
            task, request=replace(task.request, lora=_fixed(task.request.lora, entry, usual))
        )
    if isinstance(task, Generate | EmbedRequest):
        return replace(task, lora=_fixed(task.lora, entry, usual))
    return task


def _fixed(own: LoraChoice | None, entry: Entry, usual: LoraChoice | None) -> LoraChoice | None:
    choice = own or entry.lora or usual
    return None if choice is None else scales_of(entry, choice)
