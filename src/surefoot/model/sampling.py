"""From what a caller asks of sampling to the scheduler's request."""

import copy
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from surefoot.errors import InvalidArgumentError
from surefoot.grammar.grammar import Grammar
from surefoot.model.loading import LoadedModel
from surefoot.model.options.defaults import sampling_of
from surefoot.model.requests import CallSettings, SamplingRequest
from surefoot.scheduler.request import (
    LogitsProcessorList,
    MinTokensLogitsProcessor,
    Request,
    StoppingCriteriaList,
    TokenArray,
)
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import reraise_interrupt


def tokenize(
    model: LoadedModel, settings: CallSettings, text: str | bytes, *, add_bos: bool, special: bool
) -> list[int]:
    if settings.tokenize is None:
        return model.tokenizer.tokenize(text, add_bos=add_bos, special=special)
    data = text.encode() if isinstance(text, str) else text
    return model.tokenizer.checked(settings.tokenize(data, add_bos, special))


def token_array(
    model: LoadedModel,
    settings: CallSettings,
    text: str | bytes,
    *,
    special: bool,
    add_bos: bool = True,
) -> TokenArray:
    """It takes a ninth of a list's memory."""
    if settings.tokenize is None:
        return np.fromiter(model.tokenizer.stream(text, add_bos=add_bos, special=special), np.intc)
    return np.array(tokenize(model, settings, text, add_bos=add_bos, special=special), np.intc)


def grammar_of(asked: SamplingRequest) -> Grammar | None:
    return Grammar.from_gbnf(asked.grammar) if isinstance(asked.grammar, str) else asked.grammar


def scheduler_request(
    model: LoadedModel,
    settings: CallSettings,
    asked: SamplingRequest,
    prompt: list[int],
    grammar: Grammar | None,
) -> Request:
    adapters = model.adapters.set_for(asked.lora)
    options = model.defaults.filled(asked.options, asked.fallbacks)
    biases = _logit_bias(asked.logit_bias, model.tokenizer)
    for text, bias in asked.text_bias.items():
        tokens = tokenize(model, settings, text, add_bos=False, special=True)
        biases |= _logit_bias(dict.fromkeys(tokens, bias), model.tokenizer)
    window = settings.penalty_window if options.repeat_last_n is None else options.repeat_last_n
    return Request(
        prompt,
        max_tokens=options.max_tokens or 0,
        sampling=sampling_of(options, model.seeds.next(options.seed)),
        adapters=adapters,
        penalty_window=window,
        end_tokens=model.tokenizer.end_tokens,
        # JSON ends by itself, so a stop string could only leave it invalid.
        stop=() if grammar and grammar.notation == "json" else tuple(options.stop or ()),
        logit_bias=biases,
        logits_processor=LogitsProcessorList(map(_unshared, asked.processors)) or None,
        stopping_criteria=StoppingCriteriaList(asked.criteria) or None,
        on_token=asked.on_token,
        grammar=grammar,
    )


def _unshared(processor: Any) -> Any:
    """Each request counts its own tokens, so that one such processor can serve them all."""
    if type(processor) is MinTokensLogitsProcessor:
        return copy.copy(processor)
    if type(processor) is LogitsProcessorList:
        return LogitsProcessorList(map(_unshared, processor))
    return processor


def _logit_bias(biases: Mapping[Any, float], tokenizer: Tokenizer) -> dict[int, float]:
    try:
        checked = {
            # JSON makes the ids strings.
            int(token) if isinstance(token, str) else operator.index(token): float(bias)
            for token, bias in biases.items()
        }
    except (AttributeError, OverflowError, TypeError, ValueError):
        reraise_interrupt()
        raise InvalidArgumentError(
            f"logit_bias must map token ids to numbers, not {biases!r}"
        ) from None
    if any(map(math.isnan, checked.values())):
        raise InvalidArgumentError("logit_bias cannot hold NaN")
    tokenizer.checked(checked)
    return checked
