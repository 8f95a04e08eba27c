"""Python's types as JSON schemas. Importing this imports pydantic, which does the work."""

import json
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from surefoot.errors import GrammarError, InvalidArgumentError
from surefoot.util.interrupts import reraise_interrupt

Schema = dict[str, Any]

_DEFINITIONS = "#/$defs/"
# In characters. Copies of larger definitions could multiply without bound.
_LARGEST_COPY = 4000


class _WithoutTitles(GenerateJsonSchema):
    """A field's title only repeats its name, at a cost in every prompt."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class PythonType:
    """A class, an annotation, a `TypeAdapter`, or a function for its arguments."""

    def __init__(self, given: Any, what: str) -> None:
        """`what` names it in errors."""
        self._what = what
        try:
            is_adapter = isinstance(given, pydantic.TypeAdapter)
            self._adapter = given if is_adapter else pydantic.TypeAdapter(given)
            self.schema: Schema = self._adapter.json_schema(schema_generator=_WithoutTitles)
        except Exception as error:  # pydantic has many kinds, and runs the type's own code.
            reraise_interrupt()
            # The rest is advice about pydantic's own settings.
            reason = str(error).partition("\n")[0].partition(" Set `arbitrary")[0]
            raise InvalidArgumentError(f"{what} has no JSON schema: {reason}") from error

    def parse(self, text: str) -> Any:
        """Validators can ask more of a value than its schema says."""
        try:
            return self._adapter.validate_json(text)
        except pydantic.ValidationError as error:
            reraise_interrupt()
            raise GrammarError(f"The reply does not fit {self._what}: {error}") from error


def flattened(schema: Schema) -> Schema:
    """With definitions copied to where they are used, since many chat templates show a model only
    each argument's own keywords. Recursive and large ones stay references."""
    definitions = schema.get("$defs", {})
    copies: dict[str, Schema] = {}
    small: set[str] = set()
    kept: dict[str, None] = {}

    def resolved(name: str) -> Schema | None:
        if name not in copies:
            copies[name] = {}  # So that a reference to it from within is kept.
            copies[name] = walk({k: v for k, v in definitions[name].items() if k != "title"})
            if name not in kept and len(json.dumps(copies[name])) <= _LARGEST_COPY:
                small.add(name)
        if name in small:
            return copies[name]
        kept[name] = None
        return None

    def walk(node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(walk, node)) if isinstance(node, list) else node
        own = {key: walk(value) for key, value in node.items()}
        if isinstance(own.get("oneOf"), list):
            own.pop("discriminator", None)  # It names definitions, and adds nothing to the tags.
        name = str(own.get("$ref")).removeprefix(_DEFINITIONS)
        if "$ref" in own and name in definitions and (copy := resolved(name)) is not None:
            del own["$ref"]
            own = copy | own
        # pydantic sorts keywords, but models were trained on schemas that begin with the type.
        return {"type": own["type"]} | own if isinstance(own.get("type"), str) else own

    result: Schema = walk({key: value for key, value in schema.items() if key != "$defs"})
    if "$ref" in result:  # The whole of it is recursive.
        result = copies[result["$ref"].removeprefix(_DEFINITIONS)].copy()
    return result | ({"$defs": {name: copies[name] for name in kept}} if kept else {})
