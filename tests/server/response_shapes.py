"""Holds responses and their streams to the `openai` package's own types, and to each other."""

import json
from collections import defaultdict

import pydantic
from openai.types.responses import Response, ResponseStreamEvent

# OpenAI's server sends these too, though its package leaves them out of the types.
_UNTYPED = {
    ("Response", "store"),
    ("ResponseCustomToolCall", "status"),
    ("ResponseErrorEvent", "error"),
    ("Logprob", "bytes"),
    ("LogprobTopLogprob", "bytes"),
}
_EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def _unknown_fields(value):
    if isinstance(value, list):
        return set().union(*map(_unknown_fields, value))
    if not isinstance(value, pydantic.BaseModel):
        return set()
    own = {(type(value).__name__, name) for name in value.model_extra}
    return own | _unknown_fields(list(vars(value).values()))


def checked(shape, kind=Response):
    """The SDK itself builds its objects without looking."""
    validate = getattr(kind, "validate_json", None) or kind.model_validate_json
    assert _unknown_fields(validate(json.dumps(shape), strict=True)) <= _UNTYPED
    return shape


def events_in(text):
    events = []
    for block in filter(None, text.split("\n\n")):
        name, data = block.split("\n")
        events.append(checked(json.loads(data.removeprefix("data: ")), _EVENT))
        assert name == f"event: {events[-1]['type']}"
    assert [each["sequence_number"] for each in events] == list(range(len(events)))
    return events


def text_in(item):
    if item["type"] in ("message", "reasoning"):
        return "".join(part["text"] for part in item["content"])
    return item.get("arguments", item.get("input"))


def final_response(events):
    """Each item must be opened, built and closed in turn, and be what the last event says."""
    assert [each["type"] for each in events[:2]] == ["response.created", "response.in_progress"]
    response = events[-1]["response"]
    assert events[-1]["type"] == f"response.{response['status']}"
    assert {each["response"]["id"] for each in events if "response" in each} == {response["id"]}
    places = [each["output_index"] for each in events if "output_index" in each]
    assert places == sorted(places)
    by_item = defaultdict(list)
    for each in events:
        by_item[each.get("output_index")].append(each)
    assert set(places) == set(range(len(response["output"])))
    for place, item in enumerate(response["output"]):
        added, *steps, done = by_item[place]
        assert (added["type"], added["item"]["status"]) == (
            "response.output_item.added",
            "in_progress",
        )
        assert (done["type"], done["item"]) == ("response.output_item.done", item)
        for name in ("id", "type", "call_id", "name", "namespace"):
            assert added["item"].get(name) == item.get(name)
        assert {each["item_id"] for each in steps} <= {item["id"]}
        if item["type"] != "tool_search_call":
            assert "".join(each.get("delta", "") for each in steps) == text_in(item)
            assert any(text_in(item) in each.values() for each in steps if "delta" not in each)
    return response


def without_ids(response):
    """What two responses to one request have in common."""
    varying = ("id", "call_id", "created_at", "completed_at", "cached_tokens")
    if isinstance(response, dict):
        return {name: without_ids(each) for name, each in response.items() if name not in varying}
    return list(map(without_ids, response)) if isinstance(response, list) else response
