"""Other spellings of draft 2020-12's keywords. Schemas mix them, whatever draft they name."""

from surefoot.grammar.schemas.keywords import (
    CONSTRAINTS,
    TYPES,
    WITH_A_LIST,
    WITH_AN_OBJECT,
    Schema,
    allows_anything,
    is_schema,
)

_TYPE_NAMES = {name: name for name in TYPES} | {
    "dict": "object", "list": "array", "tuple": "array", "str": "string", "int": "integer",
    "float": "number", "double": "number", "bool": "boolean", "none": "null",
}  # fmt: skip


def modernise(part: Schema) -> None:
    """For a part that is well formed. It moves things, so references must be followed first."""
    rest = part.pop("additionalItems", None)
    if isinstance(part.get("items"), list):
        part["prefixItems"] = part.pop("items")
        part |= {} if rest is None else {"items": rest}
    for inclusive, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and inclusive in part:
            part[exclusive] = part.pop(inclusive)
    for keyword in ("dependencies", "dependentRequired"):
        for key, given in part.pop(keyword, {}).items():
            known = part.setdefault("dependentSchemas", {})
            needs = given if is_schema(given) else {"required": given}
            known[key] = {"allOf": [known[key], needs]} if key in known else needs


def without_nullable(part: Schema) -> Schema | None:
    """OpenAPI's. If the part has it, its keywords move to a branch, which is the result."""
    if part.pop("nullable", None) is not True or allows_anything(part):
        return None
    branch = {keyword: part.pop(keyword) for keyword in list(part) if keyword in CONSTRAINTS}
    part["anyOf"] = [branch, {"type": "null"}]
    return branch


def mend(part: Schema) -> None:
    """What people write by mistake, where the meaning is plain or one entry is at fault."""
    if isinstance(names := part.get("type"), str | list):
        names = [names] if isinstance(names, str) else names
        part["type"] = [_TYPE_NAMES.get(str(name).lower(), name) for name in names]
    for keyword in WITH_A_LIST:
        if isinstance(given := part.get(keyword), list):
            given[:] = [each if is_schema(each) else True for each in given]
    for keyword in WITH_AN_OBJECT:
        if isinstance(given := part.get(keyword), dict):
            given |= {key: True for key, each in given.items() if not is_schema(each)}
