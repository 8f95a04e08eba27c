"""Text to measure a model on: the user's, or some that the model writes itself."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

from surefoot.errors import InvalidArgumentError
from surefoot.model.calls import Call
from surefoot.model.model import Model
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.quality.prompts import Prompt, prompts
from surefoot.model.requests import ChatRequest, CompletionRequest
from surefoot.scheduler.job import Job
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.progress import Advance, unwatched
from surefoot.util.text_files import StrPath, cause_of, read_text

PASSAGE_TOKENS = 512  # As llama.cpp's tools have it.
_SHORTEST_PASSAGE = 3
_LONGEST_REPLY = 256
# Replies that are written together. Fewer would be no faster, and more need more cache.
_FEWEST_REPLIES, _MOST_REPLIES = 8, 32
# Close to the model's own distribution, but without the tail that derails a small one.
_SAMPLING = {
    "temperature": 1, "top_k": 100, "top_p": 1, "min_p": 0.02, "typical_p": 1, "repeat_penalty": 1,
    "frequency_penalty": 0, "presence_penalty": 0, "mirostat_mode": 0, "stop": [],
}  # fmt: skip


class Passage(NamedTuple):
    tokens: list[int]
    start: int  # The tokens before this are only context.

    @property
    def scored(self) -> list[int]:
        return self.tokens[self.start :]


def passages_in_file(
    tokenizer: Tokenizer, path: StrPath, length: int = PASSAGE_TOKENS
) -> Iterator[Passage]:
    """Cut as llama-perplexity cuts a text, so that figures agree: each begins with any BOS, and
    its first half is context. A shorter rest is dropped, unless it is the whole text."""
    try:
        text = read_text(path)
    except (OSError, UnicodeError) as error:
        raise InvalidArgumentError(f"Cannot read the text {path}: {cause_of(error)}") from None
    opening = [tokenizer.bos] * tokenizer.adds_bos
    stream = itertools.chain(opening, tokenizer.stream(text, add_bos=False, special=False))
    tokens = list(itertools.islice(stream, length))
    if len(tokens) < _SHORTEST_PASSAGE:
        raise InvalidArgumentError(f"The text {path} is too short to measure a model on")
    while True:
        yield Passage(opening + tokens[len(opening) :], len(tokens) // 2 + 1)
        if len(tokens := list(itertools.islice(stream, length))) < length:
            return


def written_passages(
    model: Model,
    count: int,
    seed: int = 0,
    *,
    for_calibration: bool = False,
    advance: Advance = unwatched,
) -> list[Passage]:
    """Prompts, in the chat template if there is one, with replies of `count` tokens in all."""
    asked, chance = prompts(seed, for_calibration=for_calibration), random.Random(seed)
    passages: list[Passage] = []
    while count > 0:  # A reply may end early.
        wanted = min(count, _MOST_REPLIES * _LONGEST_REPLY)
        replies = min(max(math.ceil(wanted / _LONGEST_REPLY), _FEWEST_REPLIES), wanted)
        jobs = [
            _reply_job(
                model, next(asked), (wanted + at) // replies, chance.getrandbits(31), advance
            )
            for at in range(replies)
        ]
        Call(model.scheduler, jobs, list).run()
        passages += [Passage(job.request.tokens(), len(job.request.prompt)) for job in jobs]
        count -= sum(len(job.request.delivered) for job in jobs)
    return passages


def _reply_job(model: Model, prompt: Prompt, length: int, seed: int, advance: Advance) -> Job:
    options = ReplyOptions.of(_SAMPLING | {"max_tokens": length, "seed": seed})
    request: ChatRequest | CompletionRequest
    if model.settings.chat_format is None or model.modelfile.cannot_chat:
        request = CompletionRequest(prompt.opening, options=options)
    else:
        # Thoughts would fill the whole reply, and be much alike.
        turn, variables = {"role": "user", "content": prompt.question}, {"enable_thinking": False}
        request = ChatRequest([turn], template_kwargs=variables, options=options)
    request.on_token = lambda _: advance(1)
    return model.reply(request).job
