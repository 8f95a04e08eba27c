"""Works out a schema's shapes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from surefoot.grammar.schemas import formats
from surefoot.grammar.schemas.document import (
    CONSTRAINTS,
    TYPES,
    Document,
    Schema,
    refusal,
    types_of,
    upper_count,
)
from surefoot.grammar.schemas.overlap import are_exclusive
from surefoot.grammar.schemas.patterns import Pattern
from surefoot.grammar.schemas.shapes import (
    Array,
    Constant,
    Number,
    Object,
    Shape,
    Text,
    Value,
    kind_of,
)
from surefoot.grammar.schemas.validation import Validator
from surefoot.util.interrupts import reraise_interrupt

_COMBINERS = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
_OWN = CONSTRAINTS - _COMBINERS
_IMPLYING = {
    "object": {"properties", "required", "additionalProperties", "patternProperties"},
    "array": {"items", "prefixItems"},
}
_ASKS_FOR_MORE_KEYS = {"additionalProperties", "patternProperties", "minProperties"}


class _Term(NamedTuple):
    """One way through a schema's choices."""

    parts: tuple[Schema, ...] = ()  # A value must fit the keywords of them all.
    picks: tuple[tuple[int, int], ...] = ()  # Each `oneOf`, and the branch that it takes there.


def expand(document: Document) -> Value:
    """No choice that is left needs a value that has none."""
    try:
        return _Expansion(document).run()
    except RecursionError:
        raise refusal("it is nested too deeply, or is one of its own alternatives") from None
    except OverflowError:
        reraise_interrupt()
        raise refusal("one of its numbers is too large to compare with a float") from None


class _Expansion:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._spend = document.budget.spend
        self._values: dict[tuple[int, ...], Value] = {}
        self._unfilled: list[tuple[Value, list[Schema | bool]]] = []
        self._known_terms: dict[int, list[_Term]] = {}
        self._one_ofs: dict[tuple[Value, int], dict[int, list[Shape]]] = defaultdict(dict)

    def run(self) -> Value:
        root = self._value([self._document.root], "")
        while self._unfilled:
            self._fill(*self._unfilled.pop())
        for branches in self._one_ofs.values():
            if not are_exclusive(list(branches.values()), self._document.budget):
                raise refusal("the branches of a 'oneOf' may overlap: use 'anyOf', or tag them")
        needs = _needs(root.choices[0]) if root.choices else []
        _drop_impossible(list(self._values.values()))
        if not root.choices:
            place = next((f"its part {need.label!r}" for need in needs if not need.choices), "it")
            raise refusal(f"Unsatisfiable: no value fits {place}. Look for keywords that conflict")
        return root

    def _value(self, schemas: Iterable[Schema | bool], label: str) -> Value:
        """That fits them all. It is filled in later, since it may hold itself."""
        distinct: dict[int, Schema | bool] = {}
        for schema in schemas:
            self._spend(1)
            if isinstance(schema, dict) and CONSTRAINTS & schema.keys() == {"$ref"}:
                schema = self._document.target(schema)
            if schema is False or (schema is not True and CONSTRAINTS & schema.keys()):
                distinct[id(schema)] = schema
        if (key := tuple(distinct)) not in self._values:
            self._values[key] = Value(label)
            self._unfilled.append((self._values[key], list(distinct.values())))
        return self._values[key]

    def _fill(self, value: Value, schemas: list[Schema | bool]) -> None:
        for parts, picks in self._product(map(self._terms, schemas)):
            self._spend(4 * (1 + len(parts)))
            shapes = list(self._shapes(parts, value.label))
            implied = _implied_kind(parts)
            for shape in shapes:
                is_wanted = implied in (None, kind_of(shape))
                (value.choices if is_wanted else value.unwanted).append(shape)
            for one_of, branch in picks:
                self._spend(len(shapes))
                self._one_ofs[value, one_of].setdefault(branch, []).extend(shapes)

    def _terms(self, schema: Schema | bool) -> list[_Term]:
        if isinstance(schema, bool):
            return [_Term()] if schema else []
        if id(schema) not in self._known_terms:
            self._known_terms[id(schema)] = self._product(list(self._factors(schema)))
        return self._known_terms[id(schema)]

    def _factors(self, schema: Schema) -> Iterator[list[_Term]]:
        """In the order of the keywords, which is that of the properties in a reply."""
        for keyword, given in schema.items():
            if keyword == "properties":
                yield [_Term((schema,))]
            elif keyword == "$ref":
                yield self._terms(self._document.target(schema))
            elif keyword == "allOf":
                yield from map(self._terms, given)
            elif keyword in _COMBINERS:
                terms = []
                for index, branch in enumerate(given):
                    pick = [_Term((), ((id(given), index),) if keyword == "oneOf" else ())]
                    terms += self._product([self._terms(branch), pick])
                yield terms
        if "properties" not in schema and _OWN & schema.keys():
            yield [_Term((schema,))]

    def _product(self, factors: Iterable[list[_Term]]) -> list[_Term]:
        terms = [_Term()]
        for factor in factors:
            earlier, terms = terms, []
            for first in earlier:
                for second in factor:
                    parts = {id(part): part for part in first.parts + second.parts}
                    terms.append(_Term(tuple(parts.values()), first.picks + second.picks))
                    self._spend(1 + (len(parts) + len(terms[-1].picks)) // 8)
        return terms

    def _shapes(self, parts: Sequence[Schema], label: str) -> Iterator[Shape]:
        kinds = set(TYPES)
        for part in parts:
            named = types_of(part)
            kinds &= {*named, "integer"} if "number" in named else {*named}
        if any("const" in part or "enum" in part for part in parts):
            yield from self._constants(parts, kinds)
            return
        if "object" in kinds:
            yield from self._object(parts)
        if "array" in kinds:
            yield from self._array(parts, label)
        if "string" in kinds:
            yield from self._text(parts)
        if "integer" in kinds:
            self._spend(20 * any(part.keys() - {"type"} & CONSTRAINTS for part in parts))
            yield from _number(parts, whole="number" not in kinds)
        if "boolean" in kinds:
            yield from (Constant(True), Constant(False))
        if "null" in kinds:
            yield Constant(None)

    def _constants(self, parts: Sequence[Schema], kinds: set[str]) -> Iterator[Constant]:
        lists = [(part, key) for part in parts for key in ("const", "enum") if key in part]
        source, keyword = min(lists, key=lambda pair: pair[1])
        values = source["enum"] if keyword == "enum" else [source["const"]]
        others = [
            (part, key)
            for part in parts
            for key in (_OWN - {"type"}) & part.keys()
            if part is not source or key != keyword
        ]
        self._spend(len(values) * (2 + 20 * len(others)))
        validator = Validator(self._document, self._document.budget) if others else None
        for constant in map(Constant, values):
            is_whole = kind_of(constant) == "number" and constant.value % 1 == 0
            if ("integer" if is_whole else kind_of(constant)) in kinds and (
                validator is None or validator.passes(constant.value, others)
            ):
                yield constant

    def _text(self, parts: Sequence[Schema]) -> Iterator[Text]:
        least, most = _counts(parts, "Length")
        patterns = (self._document.patterns[source] for source in _all_of(parts, "pattern"))
        names = (
            n for n in _all_of(parts, "format") if n in formats.PATTERNS or n in formats.CHECKS
        )
        if most is None or least <= most:
            yield Text(least, most, tuple(dict.fromkeys(patterns)), tuple(dict.fromkeys(names)))

    def _array(self, parts: Sequence[Schema], label: str) -> Iterator[Array]:
        least, most = _counts(parts, "Items")
        tuples = [_items(part) for part in parts]
        length = max((len(leading) for leading, _ in tuples), default=0)
        rests = [rest for _, rest in tuples if rest is not None]

        def item(index: int) -> Value:
            schemas = (first[index] if index < len(first) else rest for first, rest in tuples)
            return self._value((True if each is None else each for each in schemas), label)

        # A tuple that is silent about further items has none.
        has_others = rests or not length or least > length
        others = self._value(rests, f"{label}-item") if has_others else None
        if most is None or least <= most:
            yield Array(list(map(item, range(length)))[:most], others, least, most)

    def _object(self, parts: Sequence[Schema]) -> Iterator[Object]:
        least, most = _counts(parts, "Properties")
        described = [key for listed in _all_of(parts, "properties") for key in listed]
        required = [key for keys in _all_of(parts, "required") for key in keys]
        sources = [source for given in _all_of(parts, "patternProperties") for source in given]
        self._spend((len(described) + len(required)) // 8 + len(sources))
        patterns = [self._document.patterns[source] for source in dict.fromkeys(sources)]

        def member(key: str | None, matched: list[Pattern]) -> Value:
            return self._value(_member_schemas(parts, key, matched), key or "other")

        listed = {}
        for key in dict.fromkeys(described + required):
            matched = [each for each in patterns if each.is_in(key, self._document.budget)]
            listed[key] = member(key, matched)
        # Only the listed keys where the schema is silent about others, as in llama.cpp: a model
        # that may invent keys often never stops.
        is_open = (
            not _all_of(parts, "properties")
            or any(_ASKS_FOR_MORE_KEYS & part.keys() for part in parts)
            or not set(described).issuperset(required)
        )
        by_pattern = {pattern: member(None, [pattern]) for pattern in patterns}
        needed = frozenset(required)
        if most is None or max(least, len(needed)) <= most:
            yield Object(listed, needed, by_pattern, member(None, []), is_open, least, most)


def _member_schemas(
    parts: Sequence[Schema], key: str | None, matched: list[Pattern]
) -> Iterator[Schema | bool]:
    for part in parts:
        by_pattern = part.get("patternProperties", {})
        own = [by_pattern[each.source] for each in matched if each.source in by_pattern]
        if key in part.get("properties", ()):
            own.insert(0, part["properties"][key])
        yield from own or [part.get("additionalProperties", True)]


def _items(part: Schema) -> tuple[list[Schema | bool], Schema | bool | None]:
    if isinstance(part.get("items"), list):  # Before draft 2020-12.
        return part["items"], part.get("additionalItems")
    return part.get("prefixItems", []), part.get("items")


def _number(parts: Sequence[Schema], *, whole: bool) -> Iterator[Number]:
    low = max(_bounds(parts, "Minimum", 1, whole=whole), default=None)
    high = min(_bounds(parts, "Maximum", -1, whole=whole), default=None)
    step = None
    if steps := [Fraction(str(each)) for each in _all_of(parts, "multipleOf")]:
        numerator = math.lcm(*(each.numerator for each in steps))
        step = Fraction(numerator, 1 if whole else math.gcd(*(each.denominator for each in steps)))
    if low is None or high is None or (math.ceil(low / step) * step if step else low) <= high:
        yield Number(whole, low, high, step)


def _bounds(parts: Sequence[Schema], name: str, sign: int, *, whole: bool) -> Iterator[Fraction]:
    """As inclusive ones. `sign` points inwards."""
    for part in parts:
        inclusive, exclusive = part.get(name.lower()), part.get(f"exclusive{name}")
        if isinstance(exclusive, bool):
            exclusive = inclusive if exclusive else None
        if inclusive is not None:
            yield _exact(sign * math.ceil(sign * inclusive) if whole else inclusive)
        if exclusive is not None and (whole or abs(exclusive) >= 2**53):
            yield Fraction(sign * (math.floor(sign * exclusive) + 1))
        elif exclusive is not None:
            yield _exact(math.nextafter(exclusive, sign * math.inf))


def _exact(number: float) -> Fraction:
    """A small float stands for its shortest decimal. A large one is compared with integers."""
    return Fraction(repr(number) if abs(number) < 2**53 else number)


def _counts(parts: Sequence[Schema], name: str) -> tuple[int, int | None]:
    mosts = [most for part in parts if (most := upper_count(part, f"max{name}")) is not None]
    return int(max(_all_of(parts, f"min{name}"), default=0)), min(mosts, default=None)


def _all_of(parts: Sequence[Schema], keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def _implied_kind(parts: Sequence[Schema]) -> str | None:
    keywords = {keyword for part in parts for keyword in CONSTRAINTS & part.keys()}
    if keywords & {"type", "const", "enum"}:
        return None
    return next((kind for kind, signs in _IMPLYING.items() if signs & keywords), None)


def _drop_impossible(values: list[Value]) -> None:
    """Leaves the choices that can be written to an end."""
    missing: dict[tuple[Value, int], int] = {}
    waiting = defaultdict(list)
    for value in values:
        for index, shape in enumerate(value.choices):
            missing[value, index] = len(needs := set(_needs(shape)))
            for need in needs:
                waiting[need].append((value, index))
    possible = [value for (value, _), count in missing.items() if not count]
    while possible:
        for choice in waiting.pop(possible.pop(), ()):
            missing[choice] -= 1
            if not missing[choice]:
                possible.append(choice[0])
    for value in values:
        value.choices = [each for at, each in enumerate(value.choices) if not missing[value, at]]


def _needs(shape: Shape) -> list[Value]:
    if isinstance(shape, Object):
        return [value for key, value in shape.listed.items() if key in shape.required]
    if isinstance(shape, Array):
        return [*shape.leading, *filter(None, [shape.others])][: shape.least]
    return []
