"""`Llama`'s slow calls, for asyncio."""

import asyncio
import itertools
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal, overload

from surefoot import llama_types as types
from surefoot.compat.keywords import ChatKeywords, CompletionKeywords, Json
from surefoot.errors import InvalidArgumentError
from surefoot.llama import Llama
from surefoot.model import arguments, chatting, completing
from surefoot.model.calls import Call, JobCall
from surefoot.model.embeddings import EmbeddingCall
from surefoot.model.ranking import RankCall
from surefoot.scheduler.admission import MOST_RUNNING_JOBS
from surefoot.scheduler.driver import Driver
from surefoot.scheduler.job import Group, Job
from surefoot.shapes.responses import Response

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Prepare = Callable[[Llama, Mapping[str, Any]], Call]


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
        self._driver = Driver(llm._runner.scheduler)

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
        options = arguments.bound(Llama.create_completion, prompt, *args, **keywords)
        return await self._complete(completing.prepare, options)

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
        options = arguments.bound(Llama.create_chat_completion, messages, *args, **keywords)
        return await self._complete(chatting.prepare, options)

    async def embed(
        self,
        input: str | Sequence[str],
        normalize: bool = False,
        truncate: bool | None = None,
        return_count: bool = False,
    ) -> Any:
        call = await self._embed(input, truncate)
        return await asyncio.to_thread(
            call.embeddings, normalize=normalize, return_count=return_count
        )

    async def create_embedding(
        self, input: str | Sequence[str], model: str | None = None
    ) -> types.CreateEmbeddingResponse:
        return await asyncio.to_thread((await self._embed(input, None)).response, model)

    async def rank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        truncate: bool | None = None,
        return_count: bool = False,
    ) -> Any:
        call = await asyncio.to_thread(RankCall, self.llm, query, documents, truncate=truncate)
        await self._run_all(call.jobs)
        return call.scores(return_count=return_count)

    async def close(self) -> None:
        """Closes `llm` too."""
        await asyncio.to_thread(self.llm.close)

    async def __aenter__(self) -> "AsyncLlama":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _complete(self, prepare: _Prepare, options: dict[str, Any]) -> Any:
        # Drawn here, so that seeds follow the order of the calls, not of the threads.
        options["seed"] = self.llm._seeds.next(options["seed"])
        call = await asyncio.to_thread(prepare, self.llm, options)
        if not isinstance(call, JobCall):
            result = await asyncio.to_thread(call.run)
            return _in_threads(iter(result)) if options["stream"] else result
        if call.stream:
            return self._chunks(call)
        await _if_cached(call, call.begin)
        with self._driver.running(call.job):
            await self._driver.wait(call.job)
        await _if_cached(call, call.end)
        return call.responder.whole()

    async def _chunks(self, call: JobCall) -> AsyncGenerator[Response, None]:
        job, responder = call.job, call.responder
        await _if_cached(call, call.begin)
        with self._driver.running(job):
            await self._driver.wait(job, until=job.has_news)
            for chunk in responder.opening():
                yield chunk
            while job.has_news():
                for chunk in responder.chunks(job.read_chunk()):
                    yield chunk
                await self._driver.wait(job, until=job.has_news)
        await _if_cached(call, call.end)
        for chunk in responder.closing():
            yield chunk

    async def _embed(self, input: object, truncate: bool | None) -> EmbeddingCall:
        call = await asyncio.to_thread(EmbeddingCall, self.llm, input, truncate=truncate)
        await self._run_all(call.jobs)
        return call

    async def _run_all(self, all_jobs: Iterable[Job]) -> None:
        """Takes jobs only as there is room for them, and on a thread, since making one is work."""
        waiting, group = iter(all_jobs), Group()

        def take() -> list[Job]:
            return list(itertools.islice(waiting, MOST_RUNNING_JOBS))

        while jobs := await asyncio.to_thread(take):
            with ExitStack() as stack:
                for job in jobs:
                    job.group = group
                    stack.enter_context(self._driver.running(job))
                for job in jobs:
                    await self._driver.wait(job)


async def _if_cached(call: JobCall, action: Callable[[], None]) -> None:
    if call.cache:
        await asyncio.to_thread(action)


async def _in_threads(chunks: Iterator[Response]) -> AsyncGenerator[Response, None]:
    while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
        yield chunk
