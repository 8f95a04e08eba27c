"""Checks the arguments of `Llama` and its methods, and turns them into the lower layers' types."""

import difflib
import functools
import inspect
import logging
import math
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

from surefoot.errors import ArgumentWarning, InvalidArgumentError, UnsupportedFeatureError
from surefoot.generation.request import LogitsProcessorList, Request, StoppingCriteriaList
from surefoot.native.handles import checked_int
from surefoot.native.sampling import Sampling
from surefoot.text.tokenizer import Tokenizer
from surefoot.warn import warn

logger = logging.getLogger("surefoot")

# Keywords that llama-cpp-python has dropped, and that its integrations still pass.
_OBSOLETE_KEYWORDS = {"n_parts", "f16_kv", "mul_mat_q", "rpc_servers"}

_MethodT = TypeVar("_MethodT", bound=Callable[..., Any])


def forwarded_to(method: _MethodT) -> _MethodT:
    """A method with the same signature, which calls `method` or a subclass's override of it.

    Every argument goes by keyword, as overrides written for llama-cpp-python expect.
    """
    signature = inspect.signature(method)

    @functools.wraps(method)
    def forward(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return getattr(bound.arguments.pop("self"), method.__name__)(**bound.arguments)

    return cast(_MethodT, forward)


def refuse(**asked: object) -> None:
    """Each keyword is true if the caller asked for that feature."""
    for name, wanted in asked.items():
        if wanted:
            raise UnsupportedFeatureError(f"The argument {name!r} is not supported: leave it out")


def ignore(**tuning: object) -> None:
    logger.debug("These settings have no counterpart in the engine, and are ignored: %s", tuning)


def warn_unknown(keywords: Iterable[str], known: Iterable[str]) -> None:
    for name in sorted(set(keywords) - _OBSOLETE_KEYWORDS):
        nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.75)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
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


def build_request(
    prompt: list[int],
    tokenizer: Tokenizer,
    sampling: Sampling,
    *,
    penalty_window: int,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | None = None,
    logit_bias: Mapping[Any, float] | None = None,
    logits_processor: object = None,
    stopping_criteria: object = None,
) -> Request:
    processors = _callables("logits_processor", logits_processor)
    criteria = _callables("stopping_criteria", stopping_criteria)
    return Request(
        prompt,
        max_tokens=0 if max_tokens is None else checked_int("max_tokens", max_tokens),
        sampling=sampling,
        penalty_window=penalty_window,
        stop=_stop_strings(stop),
        logit_bias=_logit_bias(logit_bias or {}, tokenizer),
        logits_processor=LogitsProcessorList(processors) if processors else None,
        stopping_criteria=StoppingCriteriaList(criteria) if criteria else None,
    )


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
