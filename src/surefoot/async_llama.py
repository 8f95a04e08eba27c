"""`Llama`'s slow calls, for asyncio."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, overload

from surefoot import llama_types as types
from surefoot.compat import replies, scoring, vectors
from surefoot.compat.binding import bound
from surefoot.compat.keywords import ChatKeywords, Choices, CompletionKeywords, Json, Prompt, TypeOf
from surefoot.errors import InvalidArgumentError
from surefoot.llama import Llama
from surefoot.model.adapter_choice import LoraChoice
from surefoot.model.calls import Call, ReplyCall
from surefoot.model.events import Event
from surefoot.model.requests import RankRequest
from surefoot.model.scoring import ScoreCall
from surefoot.scheduler.driver import Driver

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class AsyncLlama:
    """Its methods take the arguments of `Llama`'s, and never block the event loop.

    Concurrent calls are batched, with each other and with those that threads make on `llm`.
    Cancelling one ends its request. With `stream=True`, the result is an asynchronous iterator.
    """

    def __init__(self, llm: Llama) -> None:
        if not isinstance(llm, Llama):
            raise InvalidArgumentError(
                f"AsyncLlama wraps a Llama, not {llm!r}: use `await AsyncLlama.load(path)`"
            )
        self.llm = llm
        self._driver = Driver(llm.core_model.scheduler)

    @classmethod
    async def load(cls, model_path: str | os.PathLike[str], **options: Any) -> "AsyncLlama":
        return cls(await asyncio.to_thread(Llama, model_path, **options))

    @overload
    async def create_completion(
        self, prompt: str | Sequence[int], *args: Any, stream: Literal[False] = False,
        **keywords: "Unpack[CompletionKeywords]",
    ) -> types.CreateCompletionResponse: ...  # fmt: skip
    @overload
    async def create_completion(
        self, prompt: str | Sequence[int], *args: Any, stream: Literal[True],
        **keywords: "Unpack[CompletionKeywords]",
    ) -> AsyncGenerator[types.CreateCompletionStreamResponse, None]: ...  # fmt: skip
    async def create_completion(self, prompt: Any, *args: Any, **keywords: Any) -> Any:
        options = bound(Llama.create_completion, prompt, *args, **keywords)
        return await self._reply(replies.completion, options)

    __call__ = create_completion

    @overload
    async def create_chat_completion(
        self, messages: Sequence[Json], *args: Any, stream: Literal[False] = False,
        **keywords: "Unpack[ChatKeywords]",
    ) -> types.CreateChatCompletionResponse: ...  # fmt: skip
    @overload
    async def create_chat_completion(
        self, messages: Sequence[Json], *args: Any, stream: Literal[True],
        **keywords: "Unpack[ChatKeywords]",
    ) -> AsyncGenerator[types.CreateChatCompletionStreamResponse, None]: ...  # fmt: skip
    async def create_chat_completion(self, messages: Any, *args: Any, **keywords: Any) -> Any:
        options = bound(Llama.create_chat_completion, messages, *args, **keywords)
        return await self._reply(replies.chat, options)

    async def parse(
        self, messages: Sequence[Json], response_format: TypeOf[T], **keywords: Any
    ) -> T:
        keywords["response_format"] = response_format
        options = bound(Llama.create_chat_completion, messages, **keywords)
        return cast(T, await self._reply(replies.parsed_chat, options))

    async def embed(
        self,
        input: str | Sequence[str],
        normalize: bool = False,
        truncate: bool | None = None,
        return_count: bool = False,
        *,
        lora: LoraChoice | None = None,
        prompt_name: str | None = None,
    ) -> Any:
        call = await asyncio.to_thread(
            vectors.call, self.llm, input, truncate, normalize, lora, prompt_name
        )
        [measured] = await self._run(call)
        return await asyncio.to_thread(vectors.as_lists, measured, input, return_count)

    async def create_embedding(
        self, input: str | Sequence[str], model: str | None = None
    ) -> types.CreateEmbeddingResponse:
        [measured] = await self._run(await asyncio.to_thread(vectors.call, self.llm, input))
        return await asyncio.to_thread(vectors.as_response, measured, model or self.llm.model_path)

    async def rank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        truncate: bool | None = None,
        return_count: bool = False,
        lora: LoraChoice | None = None,
    ) -> Any:
        call = await asyncio.to_thread(
            self.llm.core_model.rank, RankRequest(query, documents, truncate, lora=lora)
        )
        [measured] = await self._run(call)
        return tuple(measured) if return_count else measured.values

    async def score(
        self,
        prompt: Prompt,
        choices: Choices,
        *,
        per_token: bool = False,
        chat_template_kwargs: Json | None = None,
        lora: LoraChoice | None = None,
    ) -> list[Any]:
        call = await asyncio.to_thread(
            scoring.call, self.llm, prompt, choices, chat_template_kwargs, lora
        )
        [measured] = await self._run(call)
        return scoring.result(measured, per_token)

    async def close(self) -> None:
        """Closes `llm` too."""
        await asyncio.to_thread(self.llm.close)

    async def __aenter__(self) -> "AsyncLlama":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _reply(self, prepare: Callable[[Llama, Json], Any], given: dict[str, Any]) -> Any:
        # Drawn here, so that seeds follow the order of the calls, not of the threads.
        given["seed"] = self.llm.core_model.seeds.next(given["seed"])
        reply = await asyncio.to_thread(prepare, self.llm, given)
        if not isinstance(reply, replies.Reply):
            result = await asyncio.to_thread(reply)
            return _in_threads(iter(result)) if given["stream"] else result
        if reply.call.stream:
            return self._drain(reply.call, reply.chunks)
        return reply.whole(await self._run(reply.call))

    async def _run(self, call: Call) -> list[Any]:
        return [event async for event in self._drain(call, iter)]

    async def _drain(
        self, call: Call, render: Callable[[list[Event]], Iterable[T]]
    ) -> AsyncGenerator[T, None]:
        """As `Call.drain`, with all that takes time on other threads."""
        is_reply = isinstance(call, ReplyCall)  # Other calls make their jobs as they are polled.
        is_cached = isinstance(call, ReplyCall | ScoreCall) and call.cache
        call.submit = self._driver.submit
        if is_cached:
            await asyncio.to_thread(call.begin)
        job = None
        try:
            while True:
                events = call.poll() if is_reply else await asyncio.to_thread(call.poll)
                if call.is_over:
                    break
                job = call.running[0]
                for each in render(events):
                    yield each
                await self._driver.wait(job, until=call.is_ready)
        finally:
            call.abandon()
            for left in call.running.copy() or filter(None, [job]):
                self._driver.release(left)
        if is_cached:
            await asyncio.to_thread(call.end)
        for each in render(events):
            yield each


async def _in_threads(chunks: Iterator[T]) -> AsyncGenerator[T, None]:
    while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
        yield chunk
