"""The body of `Llama.batch`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from surefoot.errors import InvalidArgumentError, SurefootError
from surefoot.model import arguments, chatting, completing
from surefoot.model.calls import Call, JobCall, run_together
from surefoot.scheduler.admission import MOST_RUNNING_JOBS
from surefoot.util.interrupts import reraise_interrupt

if TYPE_CHECKING:
    from surefoot.llama import Llama


def run(
    facade: type["Llama"], llm: "Llama", prompts: object, shared: Mapping[str, Any], *, raises: bool
) -> list[Any]:
    """Every prompt is checked against the signatures of `facade` before any is run."""
    if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
        raise InvalidArgumentError(f"prompts must be a list, not a {type(prompts).__name__}")
    calls: list[Any] = []
    for index, prompt in enumerate(prompts):
        try:
            calls.append(_prepare(facade, llm, {**shared, **_own_keywords(prompt)}))
        except Exception as error:  # Such as an unknown keyword, or a failure in a formatter.
            reraise_interrupt()
            if raises:
                if isinstance(error, SurefootError) or type(error) is TypeError:
                    error.args = (f"{error} (in prompts[{index}])",)
                raise
            calls.append(error)
        if index >= MOST_RUNNING_JOBS and isinstance(calls[-1], JobCall):
            calls[-1].job.drop_sampler()
    run_together(llm._runner, calls, raises=raises)
    return calls


def _own_keywords(prompt: object) -> Mapping[str, Any]:
    if isinstance(prompt, Mapping):
        if ("prompt" in prompt) == ("messages" in prompt):
            raise InvalidArgumentError(
                f"A dict in a batch needs either 'prompt' or 'messages', but has {list(prompt)}"
            )
        return prompt
    is_chat = isinstance(prompt, list | tuple) and any(isinstance(x, Mapping) for x in prompt[:1])
    return {"messages" if is_chat else "prompt": prompt}


def _prepare(facade: type["Llama"], llm: "Llama", keywords: Mapping[str, Any]) -> Call:
    if keywords.get("stream"):
        raise InvalidArgumentError("A batch cannot stream: open several streams, which batch too")
    if "messages" in keywords:
        return chatting.prepare(llm, arguments.bound(facade.create_chat_completion, **keywords))
    return completing.prepare(llm, arguments.bound(facade.create_completion, **keywords))
