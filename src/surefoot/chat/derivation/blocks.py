"""How a template marks off thoughts and content, and how it ends a turn."""

import itertools
from dataclasses import replace

from surefoot.chat.derivation import probes
from surefoot.chat.derivation.habits import Habits
from surefoot.chat.derivation.probes import Prober
from surefoot.chat.messages import Message
from surefoot.chat.parsing.phrases import (
    CONTENT,
    THOUGHT,
    Phrase,
    distinct,
    is_marker,
    shared_start,
    words_of,
)
from surefoot.chat.parsing.syntaxes.described import Described
from surefoot.chat.parsing.thinking import Thinking, thinking_in_source
from surefoot.util.lazy import lazy_property


class Blocks:
    def __init__(self, prober: Prober, habits: Habits) -> None:
        self._prober, self._habits = prober, habits

    def reply(self, turn: Message) -> str:
        """What the model would write for the turn after an empty thought, with the turn's end."""
        text = self._past_prompt(self._rendered(turn))
        if style := self.thinking:
            rest = _after_words(_after_words(text, style.opener) or text, (style.closer,))
            text = text if rest is None else _after_words(rest, self.header) or rest
        return text

    def calls(self, turn: Message) -> str:
        """As `reply`, after an empty block of content."""
        text = self.reply(turn)
        rest = _after_words(text, self.content_opener) if self.content_opener else None
        if not rest or not (closer := shared_start(rest, self.ending)):
            return text
        return _after_words(rest := rest.removeprefix(closer), self.header) or rest

    @lazy_property
    def syntax(self) -> Described:
        """With the generic form of calls."""
        opener, ending = self.content_opener, words_of(self.ending)
        syntax = Described(thinking=self.thinking, content_openers=(opener,) * bool(opener))
        if not any(map(is_marker, opener)):
            return replace(syntax, end_words=tuple(filter(is_marker, ending[:1])))
        # The turn's own end is the first marker that plays no part in opening or closing content.
        is_end = [is_marker(word) and word not in (*opener, *ending[:1]) for word in ending]
        end = is_end.index(True) if any(is_end) else len(ending)
        return replace(
            syntax,
            content_closers=ending[:1],
            fillers=distinct(self.header, *_split(ending[1:end], ending[:1])),
            end_words=ending[end : end + 1],
        )

    @lazy_property
    def thinking(self) -> Thinking | None:
        opener, after = self._around_thought
        if opener and after and is_marker(after[0]):
            return Thinking(opener, after[0])
        return thinking_in_source(self._prober.clues)

    @lazy_property
    def header(self) -> Phrase:
        """What comes between a thought and the next block: the end of the prompt, once more."""
        after = self._around_thought[1]
        between = after[1 : after.index(CONTENT)] if CONTENT in after else ()
        starts = (between[:end] for end in range(len(between), 0, -1))
        prompt = words_of(self._generation)
        return next((start for start in starts if prompt[-len(start) :] == start), ())

    @lazy_property
    def content_opener(self) -> Phrase:
        return words_of(self._answer.partition(CONTENT)[0]) if CONTENT in self._answer else ()

    @lazy_property
    def ending(self) -> str:
        """All that follows the content of a last turn."""
        return self._answer.partition(CONTENT)[2]

    @lazy_property
    def _answer(self) -> str:
        return self.reply(probes.saying())

    @lazy_property
    def _generation(self) -> str:
        return self._prober.after_question([], **self._habits.switch(True))

    @lazy_property
    def _around_thought(self) -> tuple[Phrase, Phrase]:
        """Its opener, and the words after it."""
        if not (key := self._habits.thought_key):
            return (), ()
        for turn in (probes.saying(), probes.calling(probes.ARGUMENTS)):
            whole = self._rendered({**turn, key: probes.PONDERED})
            before, found, after = whole.partition(THOUGHT)
            if found:
                following = words_of("".join(after.partition(CONTENT)[:2]))
                # A prompt may open the thought, in words that an earlier turn has too or lacks.
                opener = words_of(self._past_prompt(before)) or words_of(
                    self._generation.removeprefix(shared_start(self._generation, before))
                )
                return opener or _from_own_marker(words_of(before), following), following
        return (), ()

    def _rendered(self, turn: Message) -> str:
        variables = self._habits.switch(True) | {"add_generation_prompt": False}
        text = self._prober.after_question(self._habits.styled([turn]), probes.TOOLS, **variables)
        return text.replace(probes.SAID, CONTENT).replace(probes.PONDERED, THOUGHT)

    def _past_prompt(self, text: str) -> str:
        """A prompt may have more before the assistant's header than an earlier turn has."""
        shared = len(shared_start(self._generation, text))
        text, rest = text[shared:], words_of(self._generation[shared:])
        for start in range(1, len(rest)):
            if (past := _after_words(text, rest[start:])) is not None:
                return past
        return text


def _split(words: Phrase, at: Phrase) -> list[Phrase]:
    return [tuple(run) for is_at, run in itertools.groupby(words, at.__contains__) if not is_at]


def _after_words(text: str, words: Phrase) -> str | None:
    for word in words:
        if not (text := text.lstrip()).startswith(word):
            return None
        text = text[len(word) :]
    return text


def _from_own_marker(words: Phrase, following: Phrase) -> Phrase:
    """From the last marker, or the one before it if the closer shares that."""
    starts = [at for at, word in enumerate(words) if is_marker(word)]
    is_shared = bool(starts[1:]) and words[starts[-1]] in following[:3]
    return words[starts[-1 - is_shared] :] if starts else ()
