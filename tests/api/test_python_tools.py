"""Python functions as tools."""

import dataclasses
import enum
import functools
import json
import subprocess
import sys
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal

import jsonschema
import pydantic
import pytest

from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.chat.tools.docstrings import read_docstring
from surefoot.chat.tools.functions import describe
from surefoot.errors import InvalidArgumentError

if TYPE_CHECKING:
    from sqlite3 import Connection

HI = [{"role": "user", "content": "Hi"}]


class Speed(enum.Enum):
    """How soon."""

    SLOW = "slow"
    FAST = "fast"


@dataclasses.dataclass
class Address:
    street: str
    floor: int = 0


class Item(pydantic.BaseModel):
    """A thing to buy."""

    title: str = pydantic.Field(alias="name")
    count: pydantic.PositiveInt


class Tree(pydantic.BaseModel):
    children: list["Tree"]


def google(city: str, days: int = 1):
    """Gives the weather.

    It may be wrong.

    Args:
        city: A city, such as: Oslo,
            in English.
        days (int): How far ahead.

    Returns:
        Some words.
    """


def numpy(city: str, days: int = 1):
    """Gives the weather.

    It may be wrong.

    Parameters
    ----------
    city : str
        A city, such as: Oslo,
        in English.
    days : int, optional
        How far ahead.

    Returns
    -------
    str
        Some words.
    """


def sphinx(city: str, days: int = 1):
    """Gives the weather.

    It may be wrong.

    :param city: A city, such as: Oslo,
        in English.
    :param int days: How far ahead.
    :return: Some words.
    """


async def annotated(
    city: "Annotated[str, 'A city, such as: Oslo, in English.']",
    *,
    days: Annotated[int, pydantic.Field(description="How far ahead.")] = 1,
) -> "Connection":
    """Gives the weather.

    It may be wrong.

    Args:
        city: Overruled.
        days: Overruled.
    """


def order(
    items: list[Item],
    to: "Address | None",
    speed: Speed = Speed.SLOW,
    wrap: Literal["paper", "box"] | None = None,
    tags: dict[str, float] = {},  # noqa: B006
    day: date = date(2030, 1, 2),
    type: tuple[int, bool] = (1, True),
    model_config=None,
    _tree: Tree | None = None,
):
    """Orders goods.

    Args:
        speed: The carrier's speed.
    """


WEATHER = {
    "description": "Gives the weather.\n\nIt may be wrong.",
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "A city, such as: Oslo, in English."},
            "days": {"type": "integer", "default": 1, "description": "How far ahead."},
        },
        "required": ["city"],
    },
}


@pytest.mark.parametrize("function", [google, numpy, sphinx, annotated])
def test_each_way_to_describe_arguments(function):
    assert describe(function) == {"name": function.__name__, **WEATHER}


@pytest.mark.parametrize(
    ("docstring", "description"),
    [
        (None, ""),
        ("Adds.\n\n    Note: slowly.\n", "Adds.\n\nNote: slowly."),
        ("A.\n:class:`B` too.", "A.\n:class:`B` too."),
    ],
)
def test_a_docstring_in_no_style_is_all_description(docstring, description):
    def add(): ...

    add.__doc__ = docstring
    empty = {"type": "object", "properties": {}}
    assert describe(add) == {"name": "add", "description": description, "parameters": empty}


@pytest.mark.parametrize(
    "docstring", ["\n  Args:\n    a: Some.", "Do.\n\nKeyword Args:\n  - a (int): Some.", None]
)
def test_other_places_for_an_arguments_description(docstring):
    def add(a: int): ...

    add.__doc__ = docstring
    if docstring is None:
        add.__annotations__["a"] = Annotated[int, "Some."] | None
    assert describe(add)["parameters"]["properties"]["a"]["description"] == "Some."


def test_types_are_spelled_out_where_they_are_used():
    schema = describe(order)["parameters"]
    properties = schema["properties"]
    assert list(properties) == list(order.__code__.co_varnames)
    assert (schema["required"], list(schema["$defs"])) == (["items", "to"], ["Tree"])
    assert properties["speed"] == {
        "type": "string",
        "description": "The carrier's speed.",
        "enum": ["slow", "fast"],
        "default": "slow",
    }
    assert list(properties["items"]["items"]["properties"]) == ["name", "count"]
    fits = jsonschema.Draft202012Validator(schema).is_valid
    good = {"items": [{"name": "a", "count": 1}], "to": {"street": "b"}, "model_config": [1]}
    assert fits(good | {"wrap": None, "_tree": {"children": [{"children": []}]}})
    for bad in [
        {"items": [{"name": "a", "count": 0}]},
        {"to": {}},
        {"wrap": "bag"},
        {"tags": {"a": "b"}},
        {"type": [1]},
        {"_tree": {"children": [{}]}},
    ]:
        assert not fits(good | bad), bad


def test_definitions_that_double_at_each_level_stay_small():
    kind = int
    for level in range(30):
        kind = pydantic.create_model(f"Level{level}", left=(kind, ...), right=(kind, ...))
    schema = describe(kind)["parameters"]
    assert len(json.dumps(schema)) < 50_000
    jsonschema.Draft202012Validator.check_schema(schema["properties"]["left"])


def test_methods_objects_partials_and_decorated_functions():
    def with_secrets(db: "Connection", city: str, days: int = 1, key: str = ""): ...

    class Service:
        def __call__(self, city: "str", days: int = 1): ...

        @classmethod
        def shared(cls, city: str, days: int = 1): ...

    @functools.wraps(google)
    def logged(*args, **kwargs): ...

    with_secrets.__doc__ = Service.__call__.__doc__ = google.__doc__
    Service.shared.__func__.__doc__ = google.__doc__
    bound = functools.partial(with_secrets, None, key="secret")
    renamed = functools.update_wrapper(functools.partial(bound), with_secrets)
    renamed.__name__ = "renamed"
    for name, function in [
        ("Service", Service()),
        ("__call__", Service().__call__),
        ("shared", Service.shared),
        ("google", logged),
        ("google", functools.cache(google)),
        ("with_secrets", bound),
        ("renamed", renamed),
    ]:
        assert describe(function) == {"name": name, **WEATHER}


@pytest.mark.parametrize(
    ("kind", "description", "fields"),
    [
        (Item, "A thing to buy.", ["name", "count"]),
        (Address, "", ["street", "floor"]),
        (Tree, "", ["children"]),
    ],
)
def test_a_class_is_a_tool_whose_arguments_are_its_fields(kind, description, fields):
    tool = describe(kind)
    assert (tool["name"], tool["description"]) == (kind.__name__, description)
    assert list(tool["parameters"]["properties"]) == fields


def spread(*values: int): ...
def loose(**options: int): ...
def positional(value: int, /): ...
def unresolved(db: "Connection"): ...
def opaque(process: subprocess.Popen): ...


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda: 1, "A lambda has no name"),
        (spread, r"'spread' takes \*values"),
        (loose, r"'loose' takes \*\*options"),
        (positional, "takes value only by position"),
        (unresolved, "'db' in the tool 'unresolved' .*'Connection' is not defined"),
        (opaque, "'opaque' has no JSON schema: .*Popen"),
        (functools.partial(google, town=1), "'google' has no signature"),
    ],
)
def test_what_cannot_be_a_tool(llm, function, words):
    with pytest.raises(InvalidArgumentError, match=words):
        llm.create_chat_completion(HI, tools=[function])


@pytest.mark.parametrize("keys", [("tools", "tool_choice"), ("functions", "function_call")])
def test_functions_are_shown_and_called_as_their_dicts_are(tmp_path, keys):
    def ask(tools, choice):
        options = dict(zip(keys, (tools, choice), strict=True))
        reply = llm.create_chat_completion(HI, **options, max_tokens=200, seed=1)
        return llm.eval_tokens, reply["choices"][0]["message"]["tool_calls"][0]["function"]

    def add(a: int):
        """Adds."""

    model = TinyModel("F32", dataclasses.replace(SMALL, context_length=4096))
    llm = Llama(model.write(tmp_path / "model.gguf"), chat_format="chatml")
    clock = {"name": "clock"}
    assert ask([clock, add], add) == ask([clock, describe(add)], "add")


def test_a_handler_gets_dicts(llm):
    llm.chat_handler = lambda **keywords: keywords
    got = llm.create_chat_completion(HI, tools=iter([google]), tool_choice=google)
    assert got["tools"] == [{"type": "function", "function": {"name": "google", **WEATHER}}]
    assert got["tool_choice"] == {"type": "function", "function": {"name": "google"}}


@pytest.mark.full
def test_a_chat_with_dicts_does_not_import_pydantic(tiny_path):
    program = f"""
import sys, surefoot
llm = surefoot.Llama({str(tiny_path)!r}, chat_format="chatml")
llm.create_chat_completion({HI}, max_tokens=1, response_format={{"type": "json_object"}})
assert not {{"pydantic", "docstring_parser"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.full
def test_other_packages_describe_a_function_alike():
    import openai
    from ollama._utils import convert_function_to_tool
    from transformers.utils import get_json_schema

    def book(city: str, nights: int, prices: list[float], pets: bool = False):
        """Books a room.

        Args:
            city: Where.
            nights: How long.
            prices: What it may cost.
            pets: Whether any come.
        """

    ours = describe(book)
    del ours["parameters"]["properties"]["pets"]["default"]  # The others leave defaults out.
    assert ours == get_json_schema(book)["function"]
    theirs = convert_function_to_tool(book).function
    assert (theirs.name, theirs.description) == (ours["name"], ours["description"])
    for key, own in ours["parameters"]["properties"].items():
        other = theirs.parameters.properties[key]
        assert (other.type, other.description) == (own["type"], own["description"])

    theirs, ours = openai.pydantic_function_tool(Item)["function"], describe(Item)
    assert (theirs["name"], theirs["description"]) == (ours["name"], ours["description"])
    for key, other in theirs["parameters"]["properties"].items():
        assert ours["parameters"]["properties"][key] | {"title": other["title"]} == other


@pytest.mark.parametrize(
    "rest",
    [
        "Args:\n    path: Where.\n\nWarning:\n    Deletes everything.",
        "Parameters\n----------\npath : str\n    Where.\n\nWarnings\n--------\nDeletes everything.",
        ":param path: Where.\n\n.. warning:: Deletes everything.",
    ],
)
def test_a_warning_after_the_arguments_reaches_the_model(rest):
    description, _ = read_docstring(f"Clean up.\n\n{rest}")
    assert description.startswith("Clean up.")
    assert description.endswith("Deletes everything.")
