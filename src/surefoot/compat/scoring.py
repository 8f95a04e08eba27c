"""From the arguments of `score` to the core's call, and from its event to the result."""

import math
from typing import Any

from surefoot.compat import replies, requests
from surefoot.compat.facade import Facade
from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.model.adapter_choice import LoraChoice
from surefoot.model.calls import Call
from surefoot.model.events import Measured
from surefoot.model.requests import ChatRequest
from surefoot.model.scoring import ScoreRequest
from surefoot.util import checks


def call(
    llm: Facade, prompt: Any, choices: Any, template_kwargs: object, lora: LoraChoice | None
) -> Call:
    settings = llm.call_settings()
    variables = checks.keywords("chat_template_kwargs", template_kwargs)
    if requests.is_chat(prompt):
        prompt = ChatRequest(prompt, template_kwargs=variables)
        if (handler := replies.handler_of(llm)) is not None and replies.is_built_in(handler):
            handler.apply_to(llm.core_model, settings, prompt)
        elif handler is not None:
            raise UnsupportedFeatureError(
                "This model's chat handler makes its own prompts, so messages cannot be scored: "
                "give the prompt as text"
            )
    elif variables:
        raise InvalidArgumentError("chat_template_kwargs needs a list of messages as the prompt")
    return llm.core_model.score(ScoreRequest(prompt, choices, lora), settings)


def result(measured: Measured, per_token: bool) -> list[Any]:
    return [each if per_token else math.fsum(each) for each in measured.values]
