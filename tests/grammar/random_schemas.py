"""Schemas that combine the keywords at random."""

_NUMBERS = [0, 1, -1, 7, 100, 0.1, -0.25, 0.3, 1e-7, 2.5e-30, 2**53 + 1, -(2**63), 1e23, 1.5e300]
_CONSTANTS = [*_NUMBERS, "", "a", "ab", 'é"\n', "2024-02-29", True, None, [1, "a"], {"a": 1}, 1.0]
_PATTERNS = ["^a", "b$", "^a|b$", "^[a-c]{2}$", r"^\D\W\S$", r"^[^\w\s]+$", r"\d", "(^a$|^bb$)"]
_PATTERNS += ["^(?!a)", r"^(?=.*\d)(?!.*b$)\w+$", "(?<!a)$", r"^(a|b)\1", "(?i)^((?!ab).)*$"]
_KEYS = ["a", "b", "ab", "c d", "é"]


def random_schema(rng, depth=3):
    """`rng` is a `random.Random`."""
    schema = _part(rng, depth, may_refer=True)
    return schema | {"$defs": {"shared": _part(rng, 1, may_refer=False)}}


def _part(rng, depth, *, may_refer):
    def inner():
        return _part(rng, depth - 1, may_refer=may_refer)

    def inner_or_flag():
        return inner() if rng.random() < 0.7 else rng.random() < 0.5

    def some(**makers):
        return {keyword: make() for keyword, make in makers.items() if rng.random() < 0.35}

    def rarely(**makers):
        return some(**makers) if rng.random() < 0.4 else {}

    def number():
        return rng.choice(_NUMBERS)

    def count():
        return rng.randrange(4)

    kinds = ["number", "integer", "string", "enum", *["$ref"] * may_refer]
    if depth > 0:
        kinds += ["object", "object", "object", "array", "array", "anyOf", "allOf", "oneOf"]
        kinds += ["not", "if"]
    match kind := rng.choice(kinds):
        case "number" | "integer":
            keywords = some(minimum=number, exclusiveMaximum=number)
            keywords = keywords or some(exclusiveMinimum=number, maximum=number)
            keywords = keywords or some(multipleOf=lambda: rng.choice([1, 3, 0.25, 10]))
        case "string":
            keywords = some(minLength=count, maxLength=lambda: 3 * count())
            keywords |= some(pattern=lambda: rng.choice(_PATTERNS))
            keywords = keywords or some(format=lambda: rng.choice(["date", "uuid", "ipv6"]))
        case "array":
            keywords = some(items=inner_or_flag, minItems=count, maxItems=count)
            keywords |= some(prefixItems=lambda: [inner_or_flag(), inner()])
            keywords |= rarely(uniqueItems=lambda: True, contains=inner, unevaluatedItems=inner)
        case "object":
            keywords = {"properties": {k: inner_or_flag() for k in rng.sample(_KEYS, count())}}
            keywords |= some(
                required=lambda: rng.sample(_KEYS, count()),
                additionalProperties=inner_or_flag,
                patternProperties=lambda: {rng.choice(_PATTERNS): inner()},
                minProperties=count,
                maxProperties=count,
            )
            keywords |= rarely(
                propertyNames=lambda: rng.choice(
                    [{"enum": _KEYS[1:]}, {"pattern": rng.choice(_PATTERNS)}, {"maxLength": 1}]
                ),
                dependentRequired=lambda: {rng.choice(_KEYS): rng.sample(_KEYS, 1)},
                dependentSchemas=lambda: {rng.choice(_KEYS): inner()},
                unevaluatedProperties=inner_or_flag,
            )
        case "not":
            return inner() | {"not": inner()}
        case "if":
            return {"if": inner(), "then": inner_or_flag(), "else": inner_or_flag()}
        case "enum":
            narrowing = some(minimum=number, type=lambda: ["integer", "string"], maxLength=count)
            return {"enum": rng.sample(_CONSTANTS, 4)} | narrowing
        case "$ref":
            return {"$ref": "#/$defs/shared"} | some(minimum=number, required=lambda: ["a"])
        case _:
            return {kind: [inner(), inner()]}
    return keywords | ({"type": kind} if rng.random() < 0.85 or not keywords else {})
