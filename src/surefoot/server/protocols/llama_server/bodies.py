"""llama-server's request bodies."""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from surefoot.server.protocols.bodies import MOST_INPUTS, Bounded, Fields, Items, Json, LoadingBody
from surefoot.server.protocols.openai import bodies as openai
from surefoot.server.protocols.other_fields import RETRIEVAL_REFUSALS, misplaced
from surefoot.server.protocols.sampling import Sampled, TopCount


def _as_parts(prompt: Any) -> Any:
    if isinstance(prompt, dict):
        if prompt.get("multimodal_data"):
            raise ValueError("a picture has no tokens: send multimodal_data to /completion")
        prompt = prompt.get("prompt_string")
    return [prompt] if isinstance(prompt, str) else prompt


def _as_prompt(prompt: Any) -> Any:
    if not isinstance(prompt, dict):
        return {"parts": prompt}
    text, pictures = prompt.get("prompt_string"), prompt.get("multimodal_data")
    if pictures and not isinstance(text, str):
        raise ValueError("multimodal_data needs a text as prompt_string")
    return {"parts": text, "multimodal_data": pictures}


def _as_batch(prompts: Any) -> Any:
    """A list is one prompt if it holds a token id, and otherwise several."""
    is_batch = isinstance(prompts, list) and not any(type(each) is int for each in prompts)
    return prompts if is_batch else [prompts]


def _as_biases(biases: Any) -> Any:
    """Pairs of a token id or a text, and a number or false. As an object, ids are in quotes."""
    if isinstance(biases, dict):
        biases = [[int(key) if key.isdecimal() else key, bias] for key, bias in biases.items()]
    if not isinstance(biases, list):
        return biases
    pairs = (each if isinstance(each, list) else [each] for each in biases)
    return [[-math.inf if value is False else value for value in pair] for pair in pairs]


Parts = Annotated[Items[StrictInt | str], BeforeValidator(_as_parts)]  # Of one prompt.


class Prompt(Fields):
    parts: Parts
    multimodal_data: Items[str] = []


Prompts = Annotated[
    Items[Annotated[Prompt, BeforeValidator(_as_prompt)]],
    Field(min_length=1, max_length=MOST_INPUTS),
    BeforeValidator(_as_batch),
]


class GenerationBody(openai.AdaptedBody, Sampled):
    spellings = {**Sampled.spellings, "n": "n_cmpl"}
    refusals = {
        **Sampled.refusals,
        **misplaced("messages system_prompt tools", "use /v1/chat/completions"),
        **misplaced("suffix input_prefix input_suffix input_extra", "use /infill"),
        **misplaced("response_format", "use json_schema"),
        **misplaced("post_sampling_probs", "n_probs gives the model's own probabilities"),
    }

    n_cmpl: int = Field(1, ge=1, le=128)
    n_probs: TopCount = 0
    n_indent: int = Field(0, ge=0)
    t_max_predict_ms: float = 0
    grammar: Annotated[str, Bounded] = ""
    json_schema: Annotated[Json, Bounded] | None = None
    logit_bias: Annotated[Items[tuple[StrictInt | str, float]], BeforeValidator(_as_biases)] = []
    stream: bool = False
    return_tokens: bool = False
    timings_per_token: bool = False
    response_fields: Annotated[Items[str], Field(max_length=64)] = []

    @classmethod
    def rearranged(cls, given: Json) -> Json:
        """Clients send -1 for the server's own limit, and a temperature below 0 for greedy."""
        temperature = given.get("temperature")
        is_greedy = isinstance(temperature, int | float) and temperature < 0
        unlimited = {"n_predict": None} if given.get("n_predict") in (-1, -2) else {}
        return given | unlimited | ({"temperature": 0} if is_greedy else {})


class CompletionBody(GenerationBody):
    prompt: Prompts


class ExtraFile(Fields):
    filename: str = "tmp"
    text: str


class InfillBody(GenerationBody):
    input_prefix: str
    input_suffix: str
    input_extra: Annotated[Items[ExtraFile], Field(max_length=MOST_INPUTS)] = []
    prompt: str = ""  # The start of the line that is being written.


class TokenizeBody(LoadingBody):
    content: Parts = []
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeBody(LoadingBody):
    tokens: Items[StrictInt] = []


class EmbeddingBody(openai.AdaptedBody):
    spellings = {"input": "content"}
    refusals = RETRIEVAL_REFUSALS

    content: openai.Inputs
    embd_normalize: int = Field(2, ge=-1, le=64)


class RerankBody(openai.RerankBody):
    """With `texts` in place of `documents`, it is in the shape of Text Embeddings Inference."""

    has_texts: bool = False
    return_text: bool = False

    @classmethod
    def rearranged(cls, given: Json) -> Json:
        return given | {"has_texts": given.get("texts") is not None}
