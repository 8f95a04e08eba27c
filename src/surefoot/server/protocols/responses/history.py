"""The items that a request names by id, and the items of a response that is stored."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Literal, cast

from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.responses.items import Item, Reference, read_item
from surefoot.server.refusals import RefusalError
from surefoot.server.response_store import ResponseStore


def earlier_items(store: ResponseStore, previous_id: str | None) -> list[Item]:
    try:
        turns = store.turns(previous_id) if previous_id else []
    except RefusalError as error:
        # Clients match on this code, and then send the whole conversation.
        code, param = "previous_response_not_found", "previous_response_id"
        raise RefusalError(400, str(error), code=code, param=param) from None
    return _read(item for _, inputs, outputs in turns for item in inputs + outputs)


def resolved(store: ResponseStore, given: list[Item | Reference]) -> list[Item]:
    counts = Counter(each.id for each in given if isinstance(each, Reference))
    # Otherwise a small body could stand for a conversation of any size.
    if twice := next((id for id, count in counts.items() if count > 1), None):
        raise RefusalError(400, f"The input refers to the item {twice} twice", param="input")
    found = dict(zip(counts, _read(store.items(list(counts))), strict=True))
    return [found[each.id] if isinstance(each, Reference) else each for each in given]


def page_of_inputs(
    store: ResponseStore, id: str, after: str | None, limit: int, order: Literal["asc", "desc"]
) -> Json:
    """Of all that the response was given, earlier responses included."""
    items: list[Json] = []
    for owner, inputs, outputs in store.turns(id):
        items += ({"id": _item_id(owner, at)} | item for at, item in enumerate(inputs))
        items += outputs if owner != id else []
    if order == "desc":
        items.reverse()
    if after is not None:
        # The last, so that paging ends even if a client gave two items one id.
        places = {item["id"]: at for at, item in enumerate(items)}
        if after not in places:
            raise RefusalError(400, f"The response has no input item {after}", param="after")
        items = items[places[after] + 1 :]
    page = items[:limit]
    first, last = (page[0]["id"], page[-1]["id"]) if page else ("", "")
    ends = {"first_id": first, "last_id": last, "has_more": len(items) > limit}
    return {"object": "list", "data": page, **ends}


def _item_id(response_id: str, place: int) -> str:
    """It is not stored, since then no two items would be equal."""
    return f"item_{hashlib.sha256(f'{response_id} {place}'.encode()).hexdigest()[:48]}"


def _read(stored: Iterable[Json]) -> list[Item]:
    return cast(list[Item], list(map(read_item, stored)))  # References are never stored.
