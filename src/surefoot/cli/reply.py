"""One reply, printed as it comes and measured token by token."""

import sys
import time
from collections.abc import Generator
from contextlib import closing

from surefoot.chat.parsing.deltas import Content, Reasoning
from surefoot.cli import console
from surefoot.cli.display import Display
from surefoot.model.events import Event, Finish
from surefoot.model.model import Model
from surefoot.scheduler.cache.sequence import common_prefix


class Reply:
    def __init__(self, model: Model, *, wraps: bool = True) -> None:
        self.text = ""
        self.finish_reason: str | None = None
        self._earlier_tokens = model.scheduler.default.tokens.copy()
        self._prompt: list[int] = []
        self._answer = Display(sys.stdout, wraps=wraps)
        # On stderr, so that stdout holds only the answer.
        self._thought = Display(sys.stderr, wraps=wraps, is_aside=True)
        self._started = 0.0
        self._token_times: list[float] = []

    @property
    def token_count(self) -> int:
        """The end token counts too, since it costs as much as any other."""
        return len(self._token_times)

    def observe_token(self, prompt: list[int]) -> None:
        """Runs once for each token. A chunk may hold several, or none."""
        self._prompt = prompt
        self._token_times.append(time.perf_counter())

    def stream(self, events: Generator[Event, None, None]) -> None:
        self._started = time.perf_counter()
        try:
            # Closed at once on Ctrl-C, so that the next turn finds the cache free.
            with closing(events):
                for event in events:
                    if isinstance(event, Finish):
                        self.finish_reason = event.reason
                    elif isinstance(event, Reasoning):
                        self._thought.write(event.text)
                    elif isinstance(event, Content) and event.text:
                        self._thought.end()
                        self.text += event.text
                        self._answer.write(event.text)
        finally:
            self._thought.end()
            self._answer.end()

    def describe_speed(self) -> str:
        first, last = self._token_times[0], self._token_times[-1]
        cached = common_prefix(self._earlier_tokens, self._prompt[:-1])
        prompt = console.counted(len(self._prompt), "token")
        prompt += f" ({cached:,} cached)" if cached else ""
        prompt += _rate(len(self._prompt) - cached, first - self._started)
        # The first token comes out of the prompt's last step.
        generation = console.counted(self.token_count, "token")
        generation += _rate(self.token_count - 1, last - first)
        return f"prompt: {prompt} | generation: {generation}"


def _rate(tokens: int, seconds: float) -> str:
    return f", {tokens / seconds:.1f} tokens/s" if seconds > 0 else ""
