"""The turns so far, and the request that they make."""

from collections.abc import Sequence

from surefoot.chat.templates.formats import chat_templates, check_format
from surefoot.cli import console
from surefoot.cli.reply import Reply
from surefoot.model.model import Model
from surefoot.model.old_turns import fits, without_old_turns
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.requests import ChatRequest, CompletionRequest, Json

# What follows each role's text in a prompt without a template.
_PLAIN_GAPS = {"system": "\n\n", "user": "", "assistant": "\n"}


class Conversation:
    def __init__(
        self,
        model: Model,
        options: ReplyOptions,
        *,
        system: str | None,
        raw: bool,
        show_speed: bool,
    ) -> None:
        """With `raw`, the turns are one running text."""
        self._model, self._options, self._show_speed = model, options, show_speed
        self._limit = model.context.context_length
        self.is_plain_text = raw or model.settings.chat_format is None
        # An empty system message is kept: it is how a template's own is switched off.
        has_system = bool(system) if self.is_plain_text else system is not None
        self._opening: list[Json] = [{"role": "system", "content": system}] * has_system
        self._messages = self._opening
        if name := model.settings.chat_format:  # An unknown one fails now, not at every turn.
            check_format(chat_templates(model.metadata), name)

    def clear(self) -> None:
        self._messages = self._opening

    def answer(self, question: str) -> None:
        """Streams the reply to stdout. As much as was shown stays in the history."""
        messages = self._shortened([*self._messages, {"role": "user", "content": question}])
        request, reply = self._request(messages), Reply(self._model)
        request.on_token = reply.observe_token
        call = self._model.reply(request)
        if dropped := (len(self._messages) + 1 - len(messages)) // 2:
            console.warning(
                f"The conversation outgrew the context of {self._limit} tokens, so it dropped its "
                f"oldest {console.counted(dropped, 'turn')}"
            )
        self._messages = messages[:-1]
        try:
            reply.stream(call.drain(iter))
        finally:
            if reply.text or reply.finish_reason:
                self._messages = [*messages, {"role": "assistant", "content": reply.text}]
        if reply.finish_reason == "length":
            console.warning(f"The reply was cut off {self._limit_reached(reply)}")
        if self._show_speed:
            console.status(reply.describe_speed())

    def _limit_reached(self, reply: Reply) -> str:
        if reply.token_count == self._options.max_tokens:
            return f"at the length limit, --max-tokens {reply.token_count}"
        return f"at the length limit, the context of {self._limit} tokens (--ctx-size)"

    def _shortened(self, messages: list[Json]) -> list[Json]:
        wanted = max(self._options.max_tokens or 0, 0) or self._limit
        most = self._limit - min(self._limit // 4, wanted)
        if self._messages == self._opening or fits(messages, self._length, most):
            return messages
        # Whatever stays must be evaluated again, so free enough for several turns at once.
        return without_old_turns(messages, self._length, self._limit // 2)

    def _length(self, messages: Sequence[Json]) -> int:
        return self._model.prompt_length(self._request(messages))

    def _request(self, messages: Sequence[Json]) -> ChatRequest | CompletionRequest:
        if not self.is_plain_text:
            return ChatRequest(messages, options=self._options, stream=True)
        text = "".join(each["content"] + _PLAIN_GAPS[each["role"]] for each in messages)
        return CompletionRequest(text, options=self._options, stream=True)
