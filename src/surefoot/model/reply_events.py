"""From a job's text and scores to events. They depend only on its tokens."""

from surefoot.chat.parsing.deltas import Content
from surefoot.chat.parsing.parser import ReplyParser
from surefoot.model.events import Event, Finish, Logprobs, Start, TokenLogprob
from surefoot.scheduler.logprobs import ScoredToken
from surefoot.scheduler.reply_job import Piece, ReplyJob
from surefoot.text.reply import ReplyText
from surefoot.text.tokenizer import Tokenizer


class ReplyEvents:
    def __init__(
        self,
        job: ReplyJob,
        tokenizer: Tokenizer,
        *,
        parser: ReplyParser | None = None,
        prompt: str | bytes | list[int] = "",
        echo: bool = False,
        names_alternatives: bool = True,
    ) -> None:
        """A chat has a `parser`. A completion has its `prompt`, as it was given."""
        self.is_started = False
        self.read_scores = 0  # How many of the reply's scores its events hold so far.
        self._job, self._tokenizer, self._parser, self._echo = job, tokenizer, parser, echo
        self._names_alternatives = names_alternatives
        self._has_logprobs = job.request.top_logprobs is not None
        self._prompt_is_text = not isinstance(prompt, list)
        if isinstance(prompt, list):
            prompt = tokenizer.detokenize(prompt) if echo or self._has_logprobs else ""
        self._prompt = prompt if isinstance(prompt, str) else prompt.decode(errors="ignore")

    def next_chunk(self) -> list[Event]:
        return self._events_of(self._job.read_chunk())

    def closing(self) -> list[Event]:
        """All that is left, once the job has finished."""
        job, parser = self._job, self._parser
        events = self._events_of(job.read_rest())
        if parser:
            events += parser.finish()
        has_called = parser and parser.has_whole_calls and job.finish_reason == "stop"
        finish = Finish(
            "tool_calls" if has_called else job.finish_reason or "stop",
            prompt_tokens=len(job.request.prompt),
            completion_tokens=len(job.request.delivered),
            cached_tokens=min(job.cached_tokens, len(job.request.prompt)),
            reasoning_tokens=job.reasoning_tokens,
            stop_string=job.stop_string,
        )
        return [*events, finish]

    def _events_of(self, piece: Piece) -> list[Event]:
        events = [] if self.is_started else self._opening()
        if piece.scored:
            self.read_scores += len(piece.scored)
            offsets = (len(self._prompt) + start for start in piece.starts)
            events.append(Logprobs(list(map(self._logprob, piece.scored, offsets))))
        if piece.text:
            events += self._parser.feed(piece.text) if self._parser else [Content(piece.text)]
        return events

    def _opening(self) -> list[Event]:
        self.is_started = True
        events: list[Event] = [Start(self._has_logprobs)]
        if self._echo and self._has_logprobs:
            events.append(Logprobs(self._prompt_logprobs()))
        if self._echo and self._prompt:
            events.append(Content(self._prompt))
        return events

    def _prompt_logprobs(self) -> list[TokenLogprob]:
        """A BOS is left out, and the first token has no score, as in OpenAI's."""
        request = self._job.request
        scored = [ScoredToken(int(request.input_ids()[0]), 0, ()), *request.scored_prompt]
        if self._tokenizer.adds_bos and request.prompt[0] == self._tokenizer.bos:
            del scored[0]
        spelled = ReplyText()
        for each in scored:
            spelled.push(self._tokenizer.piece(each.token, special=self._prompt_is_text))
        # Tokenizing may have put a space in front, or taken a BOS from there.
        text = "".join(spelled.chunks)
        is_aligned = text.endswith(self._prompt) or self._prompt.endswith(text)
        shift = len(self._prompt) - len(text) if is_aligned else 0
        starts = (min(max(start + shift, 0), len(self._prompt)) for start in spelled.token_starts)
        tokens = list(map(self._logprob, scored, starts))
        tokens[:1] = [first._replace(logprob=None, top=[]) for first in tokens[:1]]
        return tokens

    def _logprob(self, scored: ScoredToken, offset: int) -> TokenLogprob:
        piece, special = self._tokenizer.piece, self._parser is not None
        top = [(piece(token, special=self._names_alternatives), p) for token, p in scored.top]
        ids = (scored.token, *(token for token, _ in scored.top))
        return TokenLogprob(piece(scored.token, special=special), scored.logprob, top, offset, ids)
