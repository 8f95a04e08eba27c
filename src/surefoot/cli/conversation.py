"""The turns so far, and the request that they make."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from surefoot.chat.templates.formats import chat_templates, check_format
from surefoot.cli import console
from surefoot.cli.reply import Reply
from surefoot.errors import InvalidArgumentError
from surefoot.model.model import Model
from surefoot.model.old_turns import fits, without_old_turns
from surefoot.model.options.parameters import own_options
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.requests import ChatRequest, CompletionRequest, Json
from surefoot.store.entry import Modelfile
from surefoot.vision.pictures import Picture

RAW_HAS_NO_PICTURES = "A picture needs the chat template: leave out --raw"

# What follows each role's text in a prompt without a template.
_PLAIN_GAPS = {"system": "\n\n", "user": ""}


@dataclass
class Conversation:
    raw: bool  # The turns are one running text, even if the model has a template.
    show_speed: bool
    wraps: bool = True
    system: str | None = None
    turns: list[Json] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)  # By a Modelfile's names.
    template_kwargs: Json = field(default_factory=dict)
    response_format: Json | None = None

    def is_plain_text(self, model: Model) -> bool:
        return self.raw or model.settings.chat_format is None

    def check(self, model: Model) -> None:
        """So that a model that cannot answer fails now, and not at every turn."""
        model.runner.require_generation()
        if not self.raw:
            model.modelfile.conversation([])
        if name := model.settings.chat_format:
            check_format(chat_templates(model.metadata), name)

    def answer(self, model: Model, question: str, pictures: Sequence[Picture] = ()) -> None:
        """Streams the reply to stdout. As much as was shown stays in the history."""
        turn: dict[str, Any] = {"role": "user", "content": question}
        turn |= {"images": list(pictures)} if pictures else {}
        turns = self._shortened(model, [*self.turns, turn])
        request, reply = self._request(model, turns), Reply(model, wraps=self.wraps)
        request.on_token = reply.observe_token
        call = model.reply(request)
        if dropped := (len(self.turns) + 1 - len(turns)) // 2:
            console.warning(
                f"The conversation outgrew the context of {model.context.context_length} tokens, "
                f"so it dropped its oldest {console.counted(dropped, 'turn')}"
            )
        self.turns = turns[:-1]
        try:
            reply.stream(call.drain(iter))
        finally:
            if reply.text or reply.finish_reason:
                self.turns = [*turns, {"role": "assistant", "content": reply.text}]
        if reply.finish_reason == "length":
            console.warning(f"The reply was cut off {self._limit_reached(model, reply)}")
        if self.show_speed:
            console.status(reply.describe_speed())

    def saved_turns(self) -> tuple[Json, ...]:
        """Each holds its pictures, in base64 as Ollama has them, since files move and change."""

        def encoded(picture: Picture | str) -> str:
            return picture if isinstance(picture, str) else base64.b64encode(picture.data).decode()

        return tuple(
            {**turn, "images": list(map(encoded, turn["images"]))} if turn.get("images") else turn
            for turn in self.turns
        )

    def _options(self) -> ReplyOptions:
        return own_options("the chat", Modelfile(parameters=self.parameters))

    def _longest_reply(self, model: Model) -> int:
        """0 if there is no limit."""
        parameters = {**model.modelfile.parameters, **self.parameters}
        return max(int(parameters.get("num_predict", 0)), 0)

    def _limit_reached(self, model: Model, reply: Reply) -> str:
        if reply.token_count == self._longest_reply(model):
            return f"at the length limit, --max-tokens {reply.token_count}"
        limit = model.context.context_length
        return f"at the length limit, the context of {limit} tokens (--ctx-size)"

    def _shortened(self, model: Model, turns: list[Json]) -> list[Json]:
        limit, length_of = model.context.context_length, partial(self._length, model)
        most = limit - min(limit // 4, self._longest_reply(model) or limit)
        if not self.turns or fits(turns, length_of, most):
            return turns
        # Whatever stays must be evaluated again, so free enough for several turns at once.
        return without_old_turns(turns, length_of, limit // 2)

    def _length(self, model: Model, turns: Sequence[Json]) -> int:
        return model.prompt_length(self._request(model, turns))

    def _request(self, model: Model, turns: Sequence[Json]) -> ChatRequest | CompletionRequest:
        has_pictures = any(turn.get("images") for turn in turns)
        if has_pictures and self.raw:
            raise InvalidArgumentError(RAW_HAS_NO_PICTURES)
        is_plain = self.is_plain_text(model) and not has_pictures
        # An empty system message is kept: it is how a template's own is switched off.
        has_system = bool(self.system) if is_plain else self.system is not None
        messages: list[Json] = [*[{"role": "system", "content": self.system}] * has_system, *turns]
        shared: Json = {
            "options": self._options(),
            "response_format": self.response_format,
            "stream": True,
        }
        if not is_plain:
            return ChatRequest(messages, template_kwargs=self.template_kwargs, **shared)
        text = "".join(each["content"] + _PLAIN_GAPS.get(each["role"], "\n") for each in messages)
        return CompletionRequest(text, **shared)
