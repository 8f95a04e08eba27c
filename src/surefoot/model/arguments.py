"""Checks the arguments of `Llama` and its methods, and turns them into the lower layers' types."""

import copy
import functools
import inspect
import logging
import math
import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, cast

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.grammar.grammar import Grammar
from surefoot.llama_grammar import LlamaGrammar
from surefoot.native.handles import checked_float, checked_int
from surefoot.native.sampling import Sampling
from surefoot.scheduler.request import (
    LogitsProcessorList,
    MinTokensLogitsProcessor,
    Request,
    StoppingCriteriaList,
)
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import reraise_interrupt

logger = logging.getLogger("surefoot")

_SAMPLING_KEYWORDS = [field.name for field in fields(Sampling) if field.name != "seed"]

_MethodT = TypeVar("_MethodT", bound=Callable[..., Any])

_signature = functools.cache(inspect.signature)


def forwarded_to(method: _MethodT) -> _MethodT:
    """A method with the same signature, which calls `method` or a subclass's override of it.

    Every argument goes by keyword, and every sampling one has a value, as overrides written for
    llama-cpp-python expect.
    """

    @functools.wraps(method)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        options = self._defaults.filled(bound(method, *args, **kwargs))
        return getattr(self, method.__name__)(**options)

    return cast(_MethodT, forward)


def bound(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Every argument that an instance's `method` would get, by name."""
    call = _signature(method).bind(None, *args, **kwargs)
    call.apply_defaults()
    return given(call.arguments)


def given(variables: Mapping[str, Any], *, but: str = "") -> dict[str, Any]:
    """A method's arguments, from its `locals()` before it has any other."""
    return {name: value for name, value in variables.items() if name not in ("self", but)}


def refuse(**asked: object) -> None:
    """Each keyword is true if the caller asked for that feature."""
    for name, wanted in asked.items():
        if wanted:
            raise UnsupportedFeatureError(f"The argument {name!r} is not supported: leave it out")


def ignore(**tuning: object) -> None:
    logger.debug("These settings have no counterpart in the engine, and are ignored: %s", tuning)


def one_of(name: str, value: object, *choices: str) -> object:
    if value not in choices:
        raise InvalidArgumentError(
            f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}"
        )
    return value


def whole_number(name: str, value: object, lowest: int, highest: int = 2**31 - 1) -> int:
    if not lowest <= (number := checked_int(name, value)) <= highest:
        raise InvalidArgumentError(
            f"{name} must be a whole number from {lowest} to {highest}, not {value!r}"
        )
    return number


def path_or_name(name: str, value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"{name} must be a string or a path, not {value!r}")
    return os.fsdecode(value)


def keywords(name: str, value: object) -> dict[str, Any]:
    value = {} if value is None else value
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise InvalidArgumentError(f"{name} must be a dict of keywords, not {value!r}")
    return dict(value)


def grammar_of(value: object) -> Grammar | None:
    if isinstance(value, LlamaGrammar):
        return value._grammar
    if not isinstance(value, Grammar | None):
        raise InvalidArgumentError(
            f"grammar must be a LlamaGrammar, such as LlamaGrammar.from_string(text), not a "
            f"{type(value).__name__}"
        )
    return value


def build_request(
    prompt: list[int],
    tokenizer: Tokenizer,
    options: Mapping[str, Any],
    *,
    seed: int,
    penalty_window: int,
) -> Request:
    """From the keywords of any of the methods that sample."""
    processors = _callables("logits_processor", options.get("logits_processor"))
    criteria = _callables("stopping_criteria", options.get("stopping_criteria"))
    max_tokens, grammar = options.get("max_tokens"), grammar_of(options.get("grammar"))
    stop = _stop_strings(options.get("stop"))
    sampling = Sampling(seed, **{name: options[name] for name in _SAMPLING_KEYWORDS})
    _refuse_missing_samplers(options, sampling)
    return Request(
        prompt,
        max_tokens=0 if max_tokens is None else checked_int("max_tokens", max_tokens),
        sampling=sampling,
        penalty_window=penalty_window,
        end_tokens=tokenizer.end_tokens,
        # JSON ends by itself, so a stop string could only leave it invalid.
        stop=() if grammar and grammar.notation == "json" else stop,
        logit_bias=_logit_bias(options.get("logit_bias") or {}, tokenizer),
        logits_processor=LogitsProcessorList(map(_unshared, processors)) if processors else None,
        stopping_criteria=StoppingCriteriaList(criteria) if criteria else None,
        grammar=grammar,
    )


def _refuse_missing_samplers(options: Mapping[str, Any], sampling: Sampling) -> None:
    """They are accepted wherever they would do nothing."""
    tail = checked_float("tfs_z", options["tfs_z"] or 1)
    penalties = sampling.repeat_penalty, sampling.frequency_penalty, sampling.presence_penalty
    refuse(
        tfs_z=tail < 1 and sampling.temperature > 0,
        penalize_nl=options.get("penalize_nl") is False and penalties != (1, 0, 0),
    )


def _unshared(processor: Any) -> Any:
    """Each request counts its own tokens, so that one such processor can serve them all."""
    if type(processor) is MinTokensLogitsProcessor:
        return copy.copy(processor)
    if type(processor) is LogitsProcessorList:
        return LogitsProcessorList(map(_unshared, processor))
    return processor


def _as_list(value: object) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _stop_strings(stop: object) -> tuple[str, ...]:
    strings = _as_list(stop)
    if not all(isinstance(string, str) for string in strings):
        raise InvalidArgumentError(f"stop must be a string or a list of strings, not {stop!r}")
    return tuple(filter(None, strings))


def _callables(name: str, value: object) -> list[Any]:
    # A callable list is kept whole, in case it is a subclass with a rule of its own.
    functions = [value] if callable(value) else _as_list(value)
    if not all(map(callable, functions)):
        raise InvalidArgumentError(f"{name} must be a function or a list of them, not {value!r}")
    return functions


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
