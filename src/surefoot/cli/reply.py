"""One reply, printed as it comes and measured token by token."""

import sys
import time
from collections.abc import Generator
from contextlib import closing

from surefoot.cli import console
from surefoot.model.events import Content, Event, Finish, Reasoning
from surefoot.model.model import Model
from surefoot.scheduler.cache.sequence import common_prefix


class Reply:
    def __init__(self, model: Model) -> None:
        self.text = ""
        self.finish_reason: str | None = None
        self._earlier_tokens = model.scheduler.default.tokens.copy()
        self._prompt: list[int] = []
        self._is_thinking = False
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
        to_terminal = console.is_terminal(sys.stdout)
        self._started = time.perf_counter()
        try:
            # Closed at once on Ctrl-C, so that the next turn finds the cache free.
            with closing(events):
                for event in events:
                    self._show_thought(event.text if isinstance(event, Reasoning) else None)
                    if isinstance(event, Finish):
                        self.finish_reason = event.reason
                    elif isinstance(event, Content) and (text := event.text):
                        self.text += text
                        shown = console.without_controls(text) if to_terminal else text
                        print(shown, end="", flush=True)
        finally:
            self._show_thought(None)
            if self.text and not self.text.endswith("\n"):
                print(flush=True)

    def _show_thought(self, text: str | None) -> None:
        """On stderr, so that stdout holds only the answer."""
        if text:
            console.status(console.without_controls(text), end="")
        elif self._is_thinking:
            console.status("")
        self._is_thinking = bool(text)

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
