"""What a model needs of each device's memory, and how its cache is kept within what it is given."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from surefoot.errors import CacheFullError
from surefoot.model.configuring import context_settings
from surefoot.model.loading import source_of
from surefoot.model.model import Model
from surefoot.model.options.load import LoadOptions
from surefoot.native.context import ContextSettings, Row
from surefoot.native.forecast import Forecast, cache_bytes_per_token, forecast
from surefoot.native.model_file import ModelFile
from surefoot.server.tasks import PROMPT_LOOKUP
from surefoot.server.worker.channel import Channel
from surefoot.server.worker.messages import ANY_GPU, CPU, Ask, Needs, Usage
from surefoot.store.entry import size_of
from surefoot.store.opening import open_source

# Unless a context was asked for, memory is set aside for at most this many tokens.
_AMPLE_CONTEXT = 8192
_PAGE_TOKENS = 64
_TOKENS_AT_A_TIME = 512  # For which a worker asks beyond its need, so that it seldom has to.


@dataclass(frozen=True)
class _CacheCosts:
    """In bytes, for all layers."""

    token: int
    state: int  # Of one sequence's recurrent layers.
    least: int  # What a loaded model can always count on.

    @classmethod
    def of(cls, file: ModelFile, settings: ContextSettings, length: int) -> "_CacheCosts":
        one, two, whole = (cache_bytes_per_token(file, settings, n, 0) for n in (1, 2, length))
        costs = cls(two - one, 2 * one - two, whole)
        return replace(costs, least=whole + costs.of_step(_PAGE_TOKENS, 1))

    def of_step(self, rows: int, sequences: int) -> int:
        """The most. Each sequence may begin a page, and writes a new state beside its old one."""
        return (rows + _PAGE_TOKENS * sequences) * self.token + sequences * self.state


def needs_of(path: Path, settings: Mapping[str, Any]) -> Needs:
    options = LoadOptions.of(settings)
    with open_source(source_of(path, options)) as (file, adapter):
        context = replace(context_settings(options), adapter=adapter)
        plan = forecast(file, context)
        ample = min(_AMPLE_CONTEXT, plan.trained_context_length)
        wanted = plan.context_length if options.n_ctx else ample
        costs = _CacheCosts.of(file, context, wanted)
    layers = sum(each.layer_count for each in plan.devices)
    claimed = {CPU: _beside_the_model(settings)}
    for each in plan.devices:
        fixed = each.weight_bytes + each.streamed_bytes + each.buffer_bytes
        cache = costs.least * each.layer_count // layers
        claimed[each.device] = claimed.get(each.device, 0) + fixed + cache
    free = {each.device: each.free_bytes for each in plan.devices if each.device != CPU}
    return Needs(claimed, free, _lacking(plan, options, wanted))


def _lacking(plan: Forecast, options: LoadOptions, wanted: int) -> set[str]:
    on_gpus = sum(each.layer_count for each in plan.devices if each.device != CPU)
    on_cpu = sum(each.layer_count for each in plan.devices) - on_gpus
    is_split = on_cpu > 0 and 0 < on_gpus != options.n_gpu_layers
    is_split |= options.n_cpu_moe is None and any(d.guest_layer_count for d in plan.devices)
    is_crowded_out = on_gpus == 0 and "memory" in plan.notice
    lacking = {ANY_GPU} if is_split or is_crowded_out else set()
    if any(each.streamed_bytes for each in plan.devices):
        lacking.add(CPU)
    if plan.affordable_length < wanted:
        lacking |= {each.device for each in plan.devices if each.layer_count}
    return lacking


def _beside_the_model(settings: Mapping[str, Any]) -> int:
    """A draft model's weights, and the prompt cache when it is full."""
    draft = settings["draft_model"]
    draft_bytes = size_of(draft) if draft and draft != PROMPT_LOOKUP else 0
    has_cache = settings["cache"] and settings["cache_type"] == "ram"
    return draft_bytes + (settings["cache_size"] if has_cache else 0)


class Allowance:
    """The engine lets a cache grow into all the memory that was free when it was loaded, which
    other workers count on too. So this asks the server before any step that may pass its share."""

    def __init__(self, model: Model, settings: Mapping[str, Any], channel: Channel) -> None:
        self.is_spent = False  # The last step was not let run.
        self._model, self._context, self._channel = model, model.context, channel
        self._has_tower = False
        options = LoadOptions.of(settings)
        length = min(self._context.context_length, options.n_ctx or _AMPLE_CONTEXT)
        with open_source(source_of(model.path, options)) as (file, _):
            self._costs = _CacheCosts.of(file, context_settings(options), length)
        self._beside = _beside_the_model(settings)
        self._limit = self._costs.least  # Of the cache.
        self._slack = self._needed = 0

    @property
    def tower_bytes(self) -> int:
        return self._model.tower_bytes() if self._has_tower else 0

    def claim_tower(self) -> bool:
        """Before the first step with a picture, which loads it."""
        if not self._has_tower:
            held, claimed = astuple(self._usage(self._limit))
            claimed[CPU] += self._model.tower_bytes()
            self._has_tower = self._channel.ask(Ask(Usage(held, claimed), is_urgent=True))
        return self._has_tower

    def usage(self, *, is_idle: bool = False) -> Usage:
        """An idle worker gives back what it does not use."""
        if is_idle:
            self._limit, self._slack = self._costs.least, 0
        return self._usage(self._limit)

    def check(self, rows: list[Row]) -> None:
        growth = self._costs.of_step(len(rows), len({row[0] for row in rows}))
        self.is_spent = False
        if growth > self._slack:
            used = sum(each.cache_bytes for each in self._context.placement())
            self._needed = used + growth
            ample = self._needed + _TOKENS_AT_A_TIME * self._costs.token
            if self._needed > self._limit and not self._ask(ample, is_urgent=False):
                self.is_spent = True
                raise CacheFullError(
                    "The request needs more memory than the server has for models: shorten it, "
                    "or raise max_memory if that is set"
                )
            self._slack = self._limit - used
        self._slack -= growth

    def wait_for_more(self) -> bool:
        """Once the scheduler has nothing left to evict."""
        return self._ask(self._needed, is_urgent=True)

    def _ask(self, limit: int, *, is_urgent: bool) -> bool:
        if is_granted := self._channel.ask(Ask(self._usage(limit), is_urgent)):
            self._limit = limit
        return is_granted

    def _usage(self, limit: int) -> Usage:
        placement = self._context.placement()
        layers = sum(len(each.layers) for each in placement)
        held, claimed = {CPU: self.tower_bytes}, {CPU: self._beside + self.tower_bytes}
        for each in placement:
            fixed = each.weight_bytes + each.scratch_bytes
            cache = max(each.cache_bytes, limit * len(each.layers) // layers)
            held[each.device] = held.get(each.device, 0) + fixed + each.cache_bytes
            claimed[each.device] = claimed.get(each.device, 0) + fixed + each.mapped_bytes + cache
        return Usage(held, claimed)
