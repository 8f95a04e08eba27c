"""Checks the arguments of `Llama` and its methods, and turns them into the lower layers' types."""

import copy
import difflib
import functools
import inspect
import logging
import math
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, cast

from surefoot.errors import ArgumentWarning, InvalidArgumentError, UnsupportedFeatureError
from surefoot.generation.grammar import Grammar
from surefoot.generation.request import (
    LogitsProcessorList,
    MinTokensLogitsProcessor,
    Request,
    StoppingCriteriaList,
)
from surefoot.llama_grammar import LlamaGrammar
from surefoot.native.handles import checked_int
from surefoot.native.sampling import Sampling
from surefoot.text.tokenizer import Tokenizer
from surefoot.warn import warn

logger = logging.getLogger("surefoot")

# Keywords that llama-cpp-python has dropped, and that its integrations still pass.
_OBSOLETE_KEYWORDS = {"n_parts", "f16_kv", "mul_mat_q", "rpc_servers"}

_SAMPLING_KEYWORDS = [field.name for field in fields(Sampling) if field.name != "seed"]

_MethodT = TypeVar("_MethodT", bound=Callable[..., Any])

_signature = functools.cache(inspect.signature)


def forwarded_to(method: _MethodT) -> _MethodT:
    """A method with the same signature, which calls `method` or a subclass's override of it.

    Every argument goes by keyword, as overrides written for llama-cpp-python expect.
    """

    @functools.wraps(method)
    def forward(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, method.__name__)(**bound(method, *args, **kwargs))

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


def warn_unknown(names: Iterable[str], known: Iterable[str], per_call: Iterable[str]) -> None:
    for name in sorted(set(names) - _OBSOLETE_KEYWORDS):
        nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.75)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        if name in per_call:
            hint = "; pass it to each completion"
        warn(f"Llama() has no argument {name!r}, so it is ignored{hint}", ArgumentWarning)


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
    # None is the default, except for the temperature, whose default depends on the method.
    sampling = {name: options[name] for name in _SAMPLING_KEYWORDS if options[name] is not None}
    return Request(
        prompt,
        max_tokens=0 if max_tokens is None else checked_int("max_tokens", max_tokens),
        sampling=Sampling(seed, **sampling | {"temperature": options["temperature"]}),
        penalty_window=penalty_window,
        end_tokens=tokenizer.end_tokens,
        # JSON ends by itself, so a stop string could only leave it invalid.
        stop=() if grammar and grammar.notation == "json" else stop,
        logit_bias=_logit_bias(options.get("logit_bias") or {}, tokenizer),
        logits_processor=LogitsProcessorList(map(_unshared, processors)) if processors else None,
        stopping_criteria=StoppingCriteriaList(criteria) if criteria else None,
        grammar=grammar,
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
        raise InvalidArgumentError(
            f"logit_bias must map token ids to numbers, not {biases!r}"
        ) from None
    if any(map(math.isnan, checked.values())):
        raise InvalidArgumentError("logit_bias cannot hold NaN")
    tokenizer.checked(checked)
    return checked
