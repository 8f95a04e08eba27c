"""From the bodies of `/completion` and `/infill` to the core's requests."""

from dataclasses import replace

from surefoot.errors import InvalidArgumentError
from surefoot.model.requests import CompletionRequest
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.llama_server.bodies import CompletionBody, GenerationBody, InfillBody
from surefoot.server.protocols.sampling import choices_of, reply_options
from surefoot.server.supervision.pool import Pool
from surefoot.server.tasks import Encode, Generate, InfillContext


async def tasks_of(pool: Pool, entry: Entry, body: CompletionBody | InfillBody) -> list[Generate]:
    """`n_cmpl` for each prompt."""
    shared = _shared(body)
    if isinstance(body, InfillBody):
        files = [(each.filename, each.text) for each in body.input_extra]
        earlier = await pool.answer(entry, InfillContext(files), body.keep_alive)
        prefix = body.input_prefix + body.prompt
        requests = [CompletionRequest(prefix, body.input_suffix, earlier_tokens=earlier, **shared)]
    else:
        requests = []
        for each in body.prompt:
            prompt = await _prompt(pool, entry, each.parts, body.keep_alive)
            requests.append(CompletionRequest(prompt, pictures=each.multimodal_data, **shared))
    options = reply_options(entry, body)
    if body.max_tokens == 0:  # The prompt is only evaluated, into the cache.
        requests = [replace(each, only_echoes=True) for each in requests]
    return choices_of(requests, [len(each.prompt) + 1 for each in requests], options, body.n_cmpl)


def _shared(body: GenerationBody) -> Json:
    is_watched = body.n_indent > 0 or body.t_max_predict_ms > 0
    if is_watched and body.n_probs:
        raise InvalidArgumentError(
            "n_indent and t_max_predict_ms cut the text within a token: leave out n_probs"
        )
    schema = body.json_schema
    described = {"type": "json_schema", "json_schema": {"schema": schema}}
    return {
        "stream": body.stream or is_watched,
        "lora": body.lora,
        "grammar": body.grammar or None,
        "response_format": None if schema is None else described,
        "logit_bias": {token: bias for token, bias in body.logit_bias if isinstance(token, int)},
        "text_bias": {text: bias for text, bias in body.logit_bias if isinstance(text, str)},
        "top_logprobs": body.n_probs or None,
    }


async def _prompt(
    pool: Pool, entry: Entry, parts: list[int | str], keep_alive: float | None
) -> str | list[int]:
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]
    if len(ids := [part for part in parts if isinstance(part, int)]) == len(parts):
        return ids
    tokens, _ = await pool.answer(entry, Encode(parts, add_special=True), keep_alive)
    return list(tokens.tolist())
