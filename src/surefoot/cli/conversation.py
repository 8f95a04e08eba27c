"""The turns so far, and the prompt that they make."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

from surefoot.chat.templates.formats import chat_templates, check_format
from surefoot.cli import console
from surefoot.cli.reply import Reply
from surefoot.llama import Llama
from surefoot.model import chatting, completing
from surefoot.shapes.responses import Response


class Turn(NamedTuple):
    question: str
    answer: str


class Conversation:
    def __init__(
        self,
        llm: Llama,
        options: Mapping[str, Any],
        *,
        system: str | None,
        raw: bool,
        show_speed: bool,
    ) -> None:
        """`options` go to each completion. With `raw`, the turns are one running text."""
        self._llm = llm
        self._options = options
        self._system = system
        self._show_speed = show_speed
        self._turns: list[Turn] = []
        self.is_plain_text = raw or llm.chat_format is None
        if llm.chat_format is not None:  # An unknown one fails now, not at every turn.
            check_format(chat_templates(llm.metadata), llm.chat_format)

    def clear(self) -> None:
        self._turns = []

    def answer(self, question: str) -> None:
        """Streams the reply to stdout. As much as was shown stays in the history."""
        turns = self._turns_that_fit(question)
        reply = Reply(self._llm)
        chunks = self._complete(turns, question, reply)
        if dropped := len(self._turns) - len(turns):
            console.warning(
                f"The conversation outgrew the context of {self._llm.n_ctx()} tokens, so it "
                f"dropped its oldest {console.counted(dropped, 'turn')}"
            )
        self._turns = turns
        try:
            reply.stream(chunks)
        finally:
            if reply.text or reply.finish_reason:
                turns.append(Turn(question, reply.text))
        if reply.finish_reason == "length":
            console.warning(f"The reply was cut off {self._limit_reached(reply)}")
        if self._show_speed:
            console.status(reply.describe_speed())

    def _limit_reached(self, reply: Reply) -> str:
        if reply.token_count == self._options["max_tokens"]:
            return f"at the length limit, --max-tokens {reply.token_count}"
        return f"at the length limit, the context of {self._llm.n_ctx()} tokens (--ctx-size)"

    def _turns_that_fit(self, question: str) -> list[Turn]:
        turns, context = self._turns, self._llm.n_ctx()
        room_for_reply = min(context // 4, self._options["max_tokens"] or context)
        if turns and self._length(turns, question) + room_for_reply > context:
            # Whatever stays must be evaluated again, so free enough for several turns at once.
            while turns and self._length(turns, question) > context // 2:
                turns = turns[1:]
        return turns

    def _length(self, turns: list[Turn], question: str) -> int:
        if self.is_plain_text:
            return completing.prompt_length(self._llm, self._text(turns, question))
        return chatting.prompt_length(self._llm, self._messages(turns, question))

    def _complete(self, turns: list[Turn], question: str, reply: Reply) -> Iterator[Response]:
        options = {**self._options, "stream": True, "logits_processor": reply.observe_token}
        if self.is_plain_text:
            chunks = self._llm.create_completion(self._text(turns, question), **options)
        else:
            chunks = self._llm.create_chat_completion(self._messages(turns, question), **options)
        return cast(Iterator[Response], chunks)

    def _text(self, turns: list[Turn], question: str) -> str:
        opening = f"{self._system}\n\n" if self._system else ""
        return opening + "".join(f"{turn.question}{turn.answer}\n" for turn in turns) + question

    def _messages(self, turns: list[Turn], question: str) -> list[dict[str, str]]:
        # An empty system message is kept: it is how a template's own is switched off.
        said = [] if self._system is None else [("system", self._system)]
        for turn in turns:
            said += [("user", turn.question), ("assistant", turn.answer)]
        said.append(("user", question))
        return [{"role": role, "content": content} for role, content in said]
