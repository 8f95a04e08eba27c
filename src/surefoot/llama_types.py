"""The shapes of requests and replies, which are OpenAI's, under llama-cpp-python's names."""

from typing import TYPE_CHECKING, Any, Literal

# Pydantic accepts only this TypedDict before Python 3.12.
from typing_extensions import NotRequired, TypedDict

_IMPORTED = set(globals())

JsonType = int | float | str | bool | list[Any] | dict[str, Any] | None


# Embeddings


class Embedding(TypedDict):
    object: str
    index: int
    embedding: list[float] | list[list[float]]  # Without pooling, a vector for each token.


class EmbeddingUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int


class CreateEmbeddingResponse(TypedDict):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: EmbeddingUsage


# Completions


class CompletionLogprobs(TypedDict):
    """Parallel lists. The first token of an echoed prompt has no probabilities."""

    tokens: list[str]
    text_offset: list[int]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]


class CompletionChoice(TypedDict):
    index: int
    text: str
    logprobs: CompletionLogprobs | None
    finish_reason: Literal["stop", "length"] | None


class CompletionUsage(EmbeddingUsage):
    completion_tokens: int


class _Reply(TypedDict):
    id: str
    created: int
    model: str


class CreateCompletionResponse(_Reply):
    """A whole reply, or a chunk of a stream, which has no usage."""

    object: Literal["text_completion"]
    choices: list[CompletionChoice]
    usage: NotRequired[CompletionUsage]


# Tools, and the older functions

ChatCompletionFunctionParameters = dict[str, JsonType]


class ChatCompletionToolFunction(TypedDict):
    name: str
    description: NotRequired[str]
    parameters: ChatCompletionFunctionParameters


class ChatCompletionTool(TypedDict):
    type: Literal["function"]
    function: ChatCompletionToolFunction


class ChatCompletionNamedToolChoiceFunction(TypedDict):
    name: str


class ChatCompletionNamedToolChoice(TypedDict):
    type: Literal["function"]
    function: ChatCompletionNamedToolChoiceFunction


ChatCompletionToolChoiceOption = Literal["none", "auto", "required"] | ChatCompletionNamedToolChoice
ChatCompletionRequestFunctionCall = Literal["none", "auto"] | ChatCompletionNamedToolChoiceFunction


class ChatCompletionMessageToolCallFunction(TypedDict):
    name: str
    arguments: str  # JSON text.


class ChatCompletionMessageToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: ChatCompletionMessageToolCallFunction


ChatCompletionMessageToolCalls = list[ChatCompletionMessageToolCall]


# Chat requests


class ChatCompletionRequestMessageContentPartText(TypedDict):
    type: Literal["text"]
    text: str


class ChatCompletionRequestMessageContentPartImageImageUrl(TypedDict):
    url: str
    detail: NotRequired[Literal["auto", "low", "high"]]


class ChatCompletionRequestMessageContentPartImage(TypedDict):
    type: Literal["image_url"]
    image_url: str | ChatCompletionRequestMessageContentPartImageImageUrl


ChatCompletionRequestMessageContentPart = (
    ChatCompletionRequestMessageContentPartText | ChatCompletionRequestMessageContentPartImage
)


class ChatCompletionRequestSystemMessage(TypedDict):
    role: Literal["system"]
    content: str | None


class ChatCompletionRequestUserMessage(TypedDict):
    role: Literal["user"]
    content: str | list[ChatCompletionRequestMessageContentPart] | None


class ChatCompletionRequestAssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: NotRequired[str | None]
    reasoning_content: NotRequired[str | None]
    tool_calls: NotRequired[ChatCompletionMessageToolCalls]
    function_call: NotRequired[ChatCompletionMessageToolCallFunction]


class ChatCompletionRequestToolMessage(TypedDict):
    role: Literal["tool"]
    tool_call_id: str
    content: str | None


class ChatCompletionRequestFunctionMessage(TypedDict):
    role: Literal["function"]
    name: str
    content: str | None


ChatCompletionRequestMessage = (
    ChatCompletionRequestSystemMessage
    | ChatCompletionRequestUserMessage
    | ChatCompletionRequestAssistantMessage
    | ChatCompletionRequestToolMessage
    | ChatCompletionRequestFunctionMessage
)


class ChatCompletionRequestJsonSchema(TypedDict):
    schema: JsonType
    name: NotRequired[str]
    description: NotRequired[str]
    strict: NotRequired[bool | None]


class ChatCompletionRequestResponseFormat(TypedDict):
    type: Literal["text", "json_object", "json_schema"]
    schema: NotRequired[JsonType]  # With "json_object".
    json_schema: NotRequired[ChatCompletionRequestJsonSchema]


# Chat replies


class ChatCompletionTopLogprobToken(TypedDict):
    token: str
    bytes: list[int] | None
    logprob: float


class ChatCompletionLogprobToken(ChatCompletionTopLogprobToken):
    top_logprobs: list[ChatCompletionTopLogprobToken]


class ChatCompletionLogprobs(TypedDict):
    content: list[ChatCompletionLogprobToken] | None
    refusal: list[ChatCompletionLogprobToken] | None


class ChatCompletionResponseMessage(TypedDict):
    role: Literal["assistant", "function"]
    content: str | None
    reasoning_content: NotRequired[str | None]
    tool_calls: NotRequired[ChatCompletionMessageToolCalls]
    function_call: NotRequired[ChatCompletionMessageToolCallFunction]


class ChatCompletionResponseChoice(TypedDict):
    index: int
    message: ChatCompletionResponseMessage
    logprobs: ChatCompletionLogprobs | None
    finish_reason: str | None


class CreateChatCompletionResponse(_Reply):
    object: Literal["chat.completion"]
    choices: list[ChatCompletionResponseChoice]
    usage: CompletionUsage


# Chat streams


class ChatCompletionMessageToolCallChunkFunction(TypedDict):
    name: str | None
    arguments: str  # The next piece of the JSON text.


class ChatCompletionMessageToolCallChunk(TypedDict):
    index: int
    id: NotRequired[str]
    type: Literal["function"]
    function: ChatCompletionMessageToolCallChunkFunction


class ChatCompletionStreamResponseDelta(TypedDict, total=False):
    role: Literal["system", "user", "assistant", "tool"] | None
    content: str | None
    reasoning_content: str | None
    tool_calls: list[ChatCompletionMessageToolCallChunk] | None
    function_call: ChatCompletionMessageToolCallFunction | None


class ChatCompletionStreamResponseDeltaEmpty(TypedDict):
    """What the last chunk holds."""


class ChatCompletionStreamResponseChoice(TypedDict):
    index: int
    delta: ChatCompletionStreamResponseDelta | ChatCompletionStreamResponseDeltaEmpty
    logprobs: NotRequired[ChatCompletionLogprobs | None]
    finish_reason: Literal["stop", "length", "tool_calls", "function_call"] | None


class CreateChatCompletionStreamResponse(_Reply):
    object: Literal["chat.completion.chunk"]
    choices: list[ChatCompletionStreamResponseChoice]


# Other names for the same shapes

ChatCompletion = CreateChatCompletionResponse
ChatCompletionChoice = ChatCompletionResponseChoice
ChatCompletionChunk = CreateChatCompletionStreamResponse
ChatCompletionChunkChoice = ChatCompletionStreamResponseChoice
ChatCompletionChunkDelta = ChatCompletionStreamResponseDelta
ChatCompletionChunkDeltaEmpty = ChatCompletionStreamResponseDeltaEmpty
ChatCompletionFunction = ChatCompletionToolFunction
ChatCompletionFunctionCall = ChatCompletionMessageToolCallFunction
ChatCompletionFunctionCallOption = ChatCompletionNamedToolChoiceFunction
ChatCompletionFunctions = ChatCompletionToolFunction
ChatCompletionMessage = ChatCompletionResponseMessage
ChatCompletionRequestAssistantMessageFunctionCall = ChatCompletionMessageToolCallFunction
ChatCompletionRequestFunctionCallOption = ChatCompletionNamedToolChoiceFunction
ChatCompletionResponseFunction = ChatCompletionToolFunction
ChatCompletionResponseFunctionCall = ChatCompletionMessageToolCallFunction
ChatCompletionStreamResponse = CreateChatCompletionStreamResponse
ChatCompletionStreamResponseDeltaFunctionCall = ChatCompletionMessageToolCallFunction
Completion = CreateCompletionResponse
CompletionChunk = CreateCompletionResponse
CreateCompletionStreamResponse = CreateCompletionResponse
EmbeddingData = Embedding

# Type checkers export all that is defined above only if they do not see this.
if not TYPE_CHECKING:
    __all__ = sorted(name for name in globals().keys() - _IMPORTED if not name.startswith("_"))
