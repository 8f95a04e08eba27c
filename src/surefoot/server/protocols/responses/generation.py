"""One response: from its body to the core's request, and from there to the client and the store."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager

from surefoot.model.requests import ChatRequest
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.billing_header import without_billing_header
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.responses import history
from surefoot.server.protocols.responses.bodies import ResponseBody
from surefoot.server.protocols.responses.conversation import is_cut_off, messages_of
from surefoot.server.protocols.responses.items import Item, MoreTools
from surefoot.server.protocols.responses.rendering import Renderer
from surefoot.server.protocols.responses.toolbox import Toolbox
from surefoot.server.protocols.sampling import reply_options
from surefoot.server.refusals import RefusalError
from surefoot.server.response_store import ResponseStore
from surefoot.server.supervision.pool import Pool
from surefoot.server.supervision.run import Run
from surefoot.server.tasks import CountPrompt


class Generation:
    def __init__(self, pool: Pool, store: ResponseStore, entry: Entry, body: ResponseBody) -> None:
        self._pool, self._store, self._entry, self._body = pool, store, entry, body
        self._inputs = history.resolved(store, body.input)
        items = history.earlier_items(store, body.previous_response_id) + self._inputs
        later_tools = (tool for each in items if isinstance(each, MoreTools) for tool in each.tools)
        toolbox = Toolbox(body.tools, later_tools)
        self._request = _chat_request(entry, body, items, toolbox)
        self.renderer = Renderer(body, body.model or entry.name, toolbox)

    async def input_tokens(self) -> int:
        task, keep_alive = CountPrompt(self._request), self._body.keep_alive
        return int(await self._pool.answer(self._entry, task, keep_alive))

    async def whole(self) -> Json:
        async with self._running() as run:
            async for _ in self._rendered(run):
                pass
        self._close()
        return self.renderer.response()

    async def events(self) -> AsyncGenerator[list[Json], None]:
        async with self._running() as run:
            await run.accepted()
            yield self.renderer.opening()
            try:
                async for events in self._rendered(run):
                    yield events
                last = self._close()
            except Exception as error:
                last = self.renderer.failure(RefusalError.of(error))
        yield last

    def _running(self) -> AbstractAsyncContextManager[Run]:
        return self._pool.running(self._entry, [self._request], self._body.keep_alive)

    async def _rendered(self, run: Run) -> AsyncIterator[list[Json]]:
        if not self._request.stream:
            yield self.renderer.events((await run.results())[0])
            return
        async for news in run.events():
            yield self.renderer.events(event for _, events in news for event in events)

    def _close(self) -> list[Json]:
        """It is stored before the client hears of its end, and so can be followed at once."""
        inputs = (each.listed() for each in self._inputs)
        is_stored = self._body.store and self._store.add(self.renderer.response(), inputs)
        return self.renderer.closing(is_stored=is_stored)


async def whole_and_unstored(pool: Pool, entry: Entry, body: ResponseBody) -> Json:
    """For a batch, whose lines are answered in any order, and in several runs."""
    return await Generation(pool, ResponseStore(0, 0), entry, body).whole()


def _chat_request(
    entry: Entry, body: ResponseBody, items: list[Item], toolbox: Toolbox
) -> ChatRequest:
    system = [{"role": "system", "content": body.instructions}] if body.instructions else []
    if not (messages := system + messages_of(items, toolbox)):
        raise RefusalError(400, "The request has no input: send a text or items", param="input")
    format = body.text.format
    schema = {"json_schema": format.shown()} if format.type == "json_schema" else {}
    return ChatRequest(
        entry.conversation(without_billing_header(messages)),
        toolbox.definitions() or None,
        toolbox.choice(body.tool_choice),
        parallel_tool_calls=body.parallel_tool_calls,
        template_kwargs=body.template_variables(),
        continues=is_cut_off(items),
        truncate=body.truncation == "auto",
        overflow_advice='. To drop old turns, send truncation: "auto"',
        options=reply_options(entry, body),
        response_format={"type": format.type, **schema},
        top_logprobs=body.top_logprobs if body.wants_logprobs else None,
        # Only a stream tells which tokens made the text, and which a thought or a call.
        stream=body.stream or body.wants_logprobs,
    )
