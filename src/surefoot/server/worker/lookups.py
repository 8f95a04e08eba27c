"""The tasks that need a model's tokenizer or template, and no step."""

from typing import Any

import numpy as np

from surefoot.errors import InvalidArgumentError
from surefoot.model.model import Model
from surefoot.model.replies import chat_plan
from surefoot.model.sampling import token_array
from surefoot.scheduler.request import TokenArray
from surefoot.server import tasks
from surefoot.text.infill import Infill
from surefoot.text.tokenizer import NO_TOKEN, Tokenizer

_MOST_PIECES = 250_000  # Each takes some 300 bytes on its way to the client.


def look_up(model: Model, task: tasks.Lookup) -> Any:
    tokenizer, length = model.tokenizer, model.context.context_length
    match task:
        case tasks.Tokenize():
            tokens = token_array(model, model.settings, task.text, special=True)
            return len(tokens) if task.only_counts else tokens
        case tasks.Encode():
            return _encoded(model, task)
        case tasks.Detokenize(special=True):
            return _spelled(tokenizer, tokenizer.checked(task.tokens))
        case tasks.Detokenize():
            detokenize = model.settings.detokenize or tokenizer.detokenize
            return detokenize(task.tokens).decode(errors="replace")
        case tasks.CountPrompt():
            return model.prompt_length(task.request)
        case tasks.RenderPrompt():
            plan = chat_plan(model, model.settings, task.request, marks_pictures=True)
            return _as_text(tokenizer, plan.prompt)
        case tasks.InfillContext():
            return Infill(model.metadata, tokenizer).other_files(task.files, limit=length)
        case tasks.Describe():
            ends = ([id] if id != NO_TOKEN else [] for id in (tokenizer.bos, tokenizer.eos))
            return length, *(_spelled(tokenizer, ids) for ids in ends)


def _spelled(tokenizer: Tokenizer, ids: list[int]) -> str:
    return b"".join(tokenizer.piece(id, special=True) for id in ids).decode(errors="replace")


def _as_text(tokenizer: Tokenizer, prompt: list[int]) -> str:
    """Such that a completion reads the same tokens from it. That puts back the BOS, and the space
    that SentencePiece has at the start and after each control token."""
    ids = prompt[tokenizer.adds_bos and prompt[:1] == [tokenizer.bos] :]
    pieces = [tokenizer.piece(id, special=True) for id in ids]
    special = set(tokenizer.special_tokens.values())
    starts = [0, *(at + 1 for at, id in enumerate(ids[:-1]) if id in special)] if ids else []
    for at in starts:
        before = pieces[at - 1] if at else b""
        probe = tokenizer.tokenize(before + b"a", add_bos=False, special=True)
        if ids[at] not in special and _spelled(tokenizer, probe).endswith(" a"):
            pieces[at] = pieces[at].removeprefix(b" ")
    return b"".join(pieces).decode(errors="replace")


def _encoded(model: Model, task: tasks.Encode) -> tuple[TokenArray, list[bytes]]:
    tokenizer, runs = model.tokenizer, [np.empty(0, np.intc)]
    tokenizer.checked(part for part in task.parts if isinstance(part, int))
    for at, part in enumerate(task.parts):
        if isinstance(part, int):
            runs.append(np.array([part], np.intc))
            continue
        options = {"add_bos": task.add_special and at == 0, "special": task.parse_special}
        runs.append(token_array(model, model.settings, part, **options))
    tokens = np.concatenate(runs)
    if not task.with_pieces:
        return tokens, []
    if len(tokens) > _MOST_PIECES:
        raise InvalidArgumentError(
            f"The text has more than the limit of {_MOST_PIECES} tokens for with_pieces: send less "
            "at a time"
        )
    return tokens, [tokenizer.piece(token, special=True) for token in tokens.tolist()]
