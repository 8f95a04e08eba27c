"""What features.py times. To add a feature, add an entry to FEATURES.

The peer's Python imports this too, so it may use only the standard library.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import feature_work as work
import tool_chats
from loading import Setup
from openai_requests import EMBEDDING, RERANK, Json, Request, chat, completion
from texts import CODE, MANY_SCRIPTS, PROSE, SENTENCE, passages

REPLY_TOKENS = 24


@dataclass(frozen=True)
class Feature:
    name: str
    prepare: Callable[[Setup], work.Work]
    interface: str = "library"
    model: str = "135m:Q8_0"  # MODEL:FORMAT, as models.py names them.
    options: Json = field(default_factory=dict)  # Of `Llama`.
    peer_options: Json = field(default_factory=dict)  # What only the peer needs besides.
    has_adapter: bool = False
    shows_tools: bool = False  # Whether the model gets the template of tool_chats.py.
    has_peer: bool = True

    @property
    def title(self) -> str:
        return f"{self.interface}: {self.name}"


def through(
    interfaces: str, name: str, requests: Callable[[int], list[Request]], **fields: object
) -> Iterator[Feature]:
    """`requests` is given a new number for each call. It heads prompts that must not be cached."""
    for interface in interfaces.split():
        prepare = partial(work.sending, interface=interface, requests=requests)
        yield Feature(name, prepare, interface, **fields)


def user(text: str) -> list[Json]:
    return [{"role": "user", "content": text}]


def story(number: int, tokens: int = REPLY_TOKENS, **fields: object) -> Request:
    return chat(user(f"{number}. Write a long story about a lighthouse."), tokens, **fields)


def once_upon(number: int, tokens: int = REPLY_TOKENS, **fields: object) -> Request:
    return completion(f"{number}. Once upon a time", tokens, **fields)


def summary(number: int, tokens: int = 1) -> Request:
    """Of about 500 tokens."""
    return chat(user(f"{number}. {PROSE[:2000]}\n\nSummarize that at length."), tokens)


def conversation(turns: int) -> list[Json]:
    roles = ("user", "assistant")
    return [{"role": roles[i % 2], "content": text} for i, text in enumerate(passages(turns))]


def cities(key: str = "name") -> Json:
    """Too long for a reply to complete, so that both sides make as many tokens."""
    fields = {
        key: {"type": "string"},
        "population": {"type": "integer"},
        "climate": {"enum": ["tropical", "dry", "temperate", "polar"]},
    }
    city = {"type": "object", "properties": fields, "required": list(fields)}
    listed = {"cities": {"type": "array", "items": city, "minItems": 10}}
    return {"type": "object", "properties": listed, "required": ["cities"]}


def in_json(number: int, schema: Json, tokens: int = REPLY_TOKENS) -> Request:
    shape = {"type": "json_object", "schema": schema}
    return chat(user(f"{number}. List ten cities in JSON."), tokens, response_format=shape)


def tool_call(number: int) -> Request:
    tool = {"name": "save_cities", "description": "Saves cities.", "parameters": cities()}
    return chat(
        user(f"{number}. Save ten cities."),
        REPLY_TOKENS,
        tools=[{"type": "function", "function": tool}],
        tool_choice={"type": "function", "function": {"name": tool["name"]}},
    )


def first_turn_with_tools(number: int) -> Request:
    question = tool_chats.after_a_call(number)[:1]
    return chat(question, 1, tools=tool_chats.tools(f"id{number}"), tool_choice="auto")


def later_turn_with_tools(number: int) -> Request:
    messages = tool_chats.after_a_call(number)
    return chat(messages, REPLY_TOKENS, tools=tool_chats.tools(), tool_choice="auto")


def several(count: int, request: Callable[[int], Request]) -> Callable[[int], list[Request]]:
    return lambda number: [request(number * count + index) for index in range(count)]


def one(request: Callable[..., Request], **fields: object) -> Callable[[int], list[Request]]:
    return several(1, partial(request, **fields))


def embedding(texts: str | list[str]) -> Callable[[int], list[Request]]:
    return lambda _: [Request(EMBEDDING, {"input": texts})]


def reranking(documents: list[str]) -> Callable[[int], list[Request]]:
    return lambda _: [Request(RERANK, {"query": "What is a class?", "documents": documents})]


CALLS = "library asyncio server"
PROTOCOLS = "ollama responses messages"  # The server's, beside OpenAI's chat.
WORDS_GRAMMAR = 'root ::= sentence{50}\nsentence ::= [A-Z] [a-z]* (" " [a-z]+){3,12} ". "'
HISTORY = conversation(12)

VOCABULARY_ONLY = {"options": {"vocab_only": True}}
ALL_LOGITS = {"logits_all": True}
GEMMA = "gemma:Q4_K_M"
# 256 tokens is what sentence-transformers gives this model. The peer is slower with more.
EMBEDDER = {"model": "minilm:F16", "options": {"embedding": True, "n_ctx": 256}}
ENCODERS = {
    "ModernBERT": "modernbert:Q8_0",
    "EmbeddingGemma": "embeddinggemma:Q8_0",
    "EmbeddingGemma 2": "embeddinggemma2:Q8_0",
    "Nomic Embed 2": "nomic-moe:Q8_0",
}
RERANKER = {"model": "reranker:F16", "options": {"n_ctx": 512}, "has_peer": False}
AGENT = {"shows_tools": True, "options": {"n_ctx": 4096}}

CHOICES = {
    "4 letters": [" A", " B", " C", " D"],
    "32 phrases": [" " + " ".join(text.split()[:6]) for text in passages(32)],
}
VOCABULARIES = {
    "SmolLM2": "135m:Q8_0",
    "Llama 3": "llama3:vocabulary",
    "Gemma": GEMMA,
    "BERT": "minilm:F16",
}
TEXTS = {
    "two words": "Hello world",
    "a sentence": SENTENCE,
    "prose": PROSE,
    "code": CODE,
    "many scripts": MANY_SCRIPTS,
}
SAMPLERS = {
    "the defaults": {},
    "temperature 0": {"temp": 0},
    "top_k=0": {"top_k": 0},
    "top_p alone": {"top_k": 0, "min_p": 0},
    "temperature alone": {"top_k": 0, "top_p": 1, "min_p": 0},
    "typical_p": {"top_k": 0, "typical_p": 0.9},
    "penalties": {"repeat_penalty": 1.1, "frequency_penalty": 0.2, "presence_penalty": 0.2},
    "mirostat 1": {"mirostat_mode": 1},
    "mirostat 2": {"mirostat_mode": 2},
}


def vocabulary_features(name: str, model: str) -> Iterator[Feature]:
    feature = partial(Feature, model=model, **VOCABULARY_ONLY)
    yield feature(f"load {name}'s vocabulary", work.loading)
    for kind, text in TEXTS.items():
        yield feature(f"tokenize {kind}, {name}", partial(work.tokenizing, text=text))
    for count in (1, 5000):
        yield feature(f"detokenize {count}, {name}", partial(work.detokenizing, count=count))


def sampling_features() -> Iterator[Feature]:
    """On the largest vocabulary, and the smallest model that has it."""
    for name, settings in SAMPLERS.items():
        yield Feature(f"sample with {name}, Gemma", partial(work.sampling, **settings), model=GEMMA)
    yield Feature("sample with a logits processor, Gemma", work.processing_logits, model=GEMMA)


def state_features(count: int) -> Iterator[Feature]:
    yield Feature(f"save a state of {count} tokens", partial(work.saving_state, count=count))
    yield Feature(f"load a state of {count} tokens", partial(work.loading_state, count=count))
    for place, on_disk in (("RAM", False), ("disk", True)):
        prepare = partial(work.caching, count=count, on_disk=on_disk)
        yield Feature(f"prompt cache in {place}, {count} tokens", prepare)


FEATURES = [
    Feature("an edit of a function, with guesses", work.editing, model="1.7b:Q4_K_M"),
    *(each for vocabulary in VOCABULARIES.items() for each in vocabulary_features(*vocabulary)),
    Feature("render 1 message", partial(work.rendering, messages=HISTORY[:1]), **VOCABULARY_ONLY),
    Feature(
        "render 101 messages",
        partial(work.rendering, messages=conversation(101)),
        **VOCABULARY_ONLY,
    ),
    *sampling_features(),
    *state_features(16),
    *state_features(512),
    Feature("eval with logits_all", partial(work.evaluating, count=128), options=ALL_LOGITS),
    *through(CALLS, "completion of 1 token", one(once_upon, tokens=1)),
    *through(CALLS, "completion", one(once_upon)),
    *through("library", "completion with stop strings", one(once_upon, stop=["###", "User:"])),
    *through(f"{CALLS} {PROTOCOLS}", "chat", one(story)),
    *through(f"{CALLS} {PROTOCOLS} cli", "chat, streamed", one(story, stream=True)),
    *through("library", "chat of 128 tokens, streamed", one(story, tokens=128, stream=True)),
    *through("library server cli", "chat with a long prompt", one(summary)),
    *through("library server", "chat's next turn", one(lambda n: chat(HISTORY + user(f"{n}?"), 1))),
    *through(
        "library server",
        "chat with logprobs",
        one(story, tokens=8, logprobs=True, top_logprobs=5),
        peer_options=ALL_LOGITS,
    ),
    *through(
        "library",
        "completion with its prompt's logprobs",
        one(lambda n: completion(f"{n}. {PROSE[:100]}", 1, echo=True, logprobs=1)),
        peer_options=ALL_LOGITS,
    ),
    *through(CALLS, "JSON schema", one(in_json, schema=cities())),
    *through("library", "new JSON schema, 1 token", one(lambda n: in_json(n, cities(f"k{n}"), 1))),
    Feature("pydantic response_format", partial(work.answering_in_a_type, tokens=REPLY_TOKENS)),
    *through("library server", "GBNF grammar", one(story, grammar=WORDS_GRAMMAR)),
    # Without this format, the peer would not show SmolLM2 the tools.
    *through(
        "library server",
        "tool call",
        one(tool_call),
        peer_options={"chat_format": "chatml-function-calling"},
    ),
    *through("library server", "20 tools, first turn", one(first_turn_with_tools), **AGENT),
    *through("library server", "20 tools, later turn", one(later_turn_with_tools), **AGENT),
    *(
        Feature(f"score {name}", partial(work.scoring, choices=choices), peer_options=ALL_LOGITS)
        for name, choices in CHOICES.items()
    ),
    *through("library", "LoRA, a reply", one(story), has_adapter=True),
    *through("library", "LoRA, a long prompt", one(summary), has_adapter=True),
    *through(
        "library",
        "Q8_0 KV cache",
        one(summary, tokens=REPLY_TOKENS),
        options={"type_k": 8, "type_v": 8},
    ),
    *through(
        "threads batch asyncio server batch-file",
        "8 chats at once",
        several(8, partial(story, tokens=12)),
    ),
    *through("batch-file", "chat", one(story)),
    *through(CALLS, "embed a sentence", embedding(SENTENCE), **EMBEDDER),
    *through(f"{CALLS} batch-file", "embed 32 passages", embedding(passages(32)), **EMBEDDER),
    *(
        feature
        for family, model in ENCODERS.items()
        for what, texts in (("a sentence", SENTENCE), ("8 passages", passages(8)))
        for feature in through(
            "library", f"{family}, embed {what}", embedding(texts), **EMBEDDER | {"model": model}
        )
    ),
    *through("library server", "rerank 1 passage", reranking(passages(1)), **RERANKER),
    *through("library server", "rerank 32 passages", reranking(passages(32)), **RERANKER),
]
