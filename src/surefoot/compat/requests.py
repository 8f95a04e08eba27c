"""From the keywords of llama-cpp-python's methods to the core's requests."""

from collections.abc import Mapping
from typing import Any

from surefoot.errors import InvalidArgumentError
from surefoot.grammar.grammar import Grammar
from surefoot.llama_grammar import LlamaGrammar
from surefoot.model.model import Model
from surefoot.model.options.defaults import USUAL
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.requests import ChatRequest, CompletionRequest, SamplingRequest
from surefoot.util import checks

Keywords = Mapping[str, Any]

# The keywords of a completion that `Llama()` also takes, as the defaults of all its replies.
REPLY_KEYWORDS = (*USUAL, "max_tokens", "stop")
USUAL_IN_CHAT = {"temperature": 0.2}


def with_defaults(
    model: Model, given: Keywords, fallbacks: Keywords | None = None
) -> dict[str, Any]:
    """For code of a user's own, which expects a value for each."""
    filled = vars(model.defaults.filled(ReplyOptions.of(given), fallbacks or {}))
    return {**given, **{name: filled[name] for name in REPLY_KEYWORDS if given[name] is None}}


def is_chat(prompt: object) -> bool:
    """Whether it is a list of messages, and not text or token ids."""
    first = prompt[0] if isinstance(prompt, list | tuple) and prompt else None
    return isinstance(first, Mapping) or hasattr(first, "role")


def sampling_request(model: Model, given: Keywords) -> SamplingRequest:
    return SamplingRequest(**_sampling(model, {**given, "temperature": given["temp"]}, {}))


def completion_request(model: Model, given: Keywords) -> CompletionRequest:
    count = given["logprobs"]
    return CompletionRequest(
        given["prompt"],
        given["suffix"],
        bool(given["echo"]),
        stream=bool(given["stream"]),
        top_logprobs=None if count is None else checks.whole_number("logprobs", count, 0),
        **_sampling(model, given, {}),
    )


def chat_request(model: Model, given: Keywords) -> ChatRequest:
    """A handler may have left any keyword out."""
    count = given.get("top_logprobs") or 0
    return ChatRequest(
        given.get("messages"),  # type: ignore[arg-type]  # The core checks them.
        tools=given.get("tools"),
        tool_choice=given.get("tool_choice"),
        functions=given.get("functions"),
        function_call=given.get("function_call"),
        parallel_tool_calls=given.get("parallel_tool_calls") is not False,
        template_kwargs=checks.keywords("chat_template_kwargs", given.get("chat_template_kwargs")),
        stream=bool(given.get("stream")),
        response_format=given.get("response_format"),
        top_logprobs=checks.whole_number("top_logprobs", count, 0)
        if given.get("logprobs")
        else None,
        **_sampling(model, given, USUAL_IN_CHAT),
    )


def _sampling(model: Model, given: Keywords, fallbacks: Keywords) -> dict[str, Any]:
    """The fields of a `SamplingRequest`."""
    options, tail = ReplyOptions.of(given), checks.checked_float("tfs_z", given.get("tfs_z") or 1)
    if tail < 1 or given.get("penalize_nl") is False:
        # Samplers that we lack are accepted wherever they would do nothing.
        used = model.defaults.filled(options, fallbacks)
        penalties = used.repeat_penalty, used.frequency_penalty, used.presence_penalty
        checks.refuse(
            tfs_z=tail < 1 and (used.temperature or 0) > 0,
            penalize_nl=given.get("penalize_nl") is False and penalties != (1, 0, 0),
        )
    return {
        "options": options,
        "fallbacks": fallbacks,
        "grammar": _grammar(given.get("grammar")),
        "logit_bias": given.get("logit_bias") or {},
        "processors": _callables("logits_processor", given.get("logits_processor")),
        "criteria": _callables("stopping_criteria", given.get("stopping_criteria")),
        "lora": given.get("lora"),
    }


def _grammar(value: object) -> Grammar | None:
    if not isinstance(value, LlamaGrammar | None):
        raise InvalidArgumentError(
            f"grammar must be a LlamaGrammar, such as LlamaGrammar.from_string(text), not a "
            f"{type(value).__name__}"
        )
    return value.compiled if value else None


def _callables(name: str, value: Any) -> list[Any]:
    if value is None:
        return []
    # A callable list is kept whole, in case it is a subclass with a rule of its own.
    is_list = isinstance(value, list | tuple | set | frozenset) and not callable(value)
    functions = list(value) if is_list else [value]
    if not all(map(callable, functions)):
        raise InvalidArgumentError(f"{name} must be a function or a list of them, not {value!r}")
    return functions
