"""Works out a schema's shapes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from surefoot.grammar.schemas import scalars
from surefoot.grammar.schemas.document import Document, refusal
from surefoot.grammar.schemas.endings import needs, possible_choices
from surefoot.grammar.schemas.keywords import (
    CONSTRAINTS,
    Schema,
    all_of,
    allows_anything,
    counts,
    kinds_of,
)
from surefoot.grammar.schemas.overlap import overlapping
from surefoot.grammar.schemas.patterns import Pattern
from surefoot.grammar.schemas.probing import possible_text, with_possible_keys
from surefoot.grammar.schemas.shapes import Array, Constant, Object, Shape, Text, Value, kind_of
from surefoot.grammar.schemas.terms import Overlaps, Term, Terms
from surefoot.util.interrupts import reraise_interrupt

_IMPLYING = {
    "object": {"properties", "required", "additionalProperties", "patternProperties"},
    "array": {"items", "prefixItems"},
}
_ASKING_FOR_MORE = ("additionalProperties", "unevaluatedProperties")
# Most properties are one of these, and they can share one value.
_PLAIN: dict[str, Schema] = {
    name: {"type": name} for name in ("string", "integer", "number", "boolean")
}
_MOST_CONTAINED = 100


def expand(document: Document) -> Value:
    """No choice that is left needs a value that has none."""
    expansion = Expansion(document, {})
    # Most `oneOf`s are tagged, and need none of the cases that a negation brings.
    if overlaps := expansion.overlaps():
        expansion = Expansion(document, overlaps)
        if any(
            not each <= overlaps.get(pick, set()) for pick, each in expansion.overlaps().items()
        ):
            document.leave_to_check("the overlap of this 'oneOf'")
    root = expansion.root
    needed = needs(root.choices[0]) if root.choices else []
    for value, choices in possible_choices(expansion.schemas).items():
        value.choices = choices
    if not root.choices:
        place = next((f"its part {need.label!r}" for need in needed if not need.choices), "it")
        raise refusal(f"Unsatisfiable: no value fits {place}. Look for keywords that conflict")
    return root


class Expansion:
    """Every value that a schema has, with its choices, of which some may be impossible."""

    def __init__(self, document: Document, overlaps: Overlaps) -> None:
        self._document = document
        self._spend = document.budget.spend
        self._terms = Terms(document, overlaps)
        self._values: dict[tuple[int, ...], Value] = {}
        self._unfilled: list[Value] = []
        self._texts: dict[Text, Text | None] = {}
        self._one_ofs: dict[tuple[Value, int], dict[int, list[Shape]]] = defaultdict(dict)
        self.schemas: dict[Value, list[Schema | bool]] = {}  # That each value must fit.
        self.root = self._value([document.root], "")
        try:
            while self._unfilled:
                self._fill(self._unfilled.pop())
        except RecursionError:
            raise refusal("it is nested too deeply") from None
        except OverflowError:
            reraise_interrupt()
            raise refusal("one of its numbers is too large to compare with a float") from None

    def overlaps(self) -> dict[tuple[int, int], set[int]]:
        found = defaultdict(set)
        for (_, one_of), branches in self._one_ofs.items():
            if (pairs := overlapping(branches, self._document.budget)) is None:
                self._document.leave_to_check("the overlap of so large a 'oneOf'")
            for first, second in pairs or ():
                found[one_of, first].add(second)
                found[one_of, second].add(first)
        return found

    def _value(self, schemas: Iterable[Schema | bool], label: str) -> Value:
        """That fits them all. It is filled in later, since it may hold itself."""
        distinct: dict[int, Schema | bool] = {}
        for schema in schemas:
            self._spend(1)
            if isinstance(schema, dict) and CONSTRAINTS & schema.keys() == {"$ref"}:
                schema = self._document.target(schema)
            if isinstance(schema, dict) and CONSTRAINTS & schema.keys() == {"type"}:
                schema = _PLAIN.get(str(schema["type"]), schema)
            if not allows_anything(schema):
                distinct[id(schema)] = schema
        if (key := tuple(distinct)) not in self._values:
            value = self._values[key] = Value(label)
            self.schemas[value] = list(distinct.values())
            self._unfilled.append(value)
        return self._values[key]

    def _fill(self, value: Value) -> None:
        for term in self._terms.of(self.schemas[value]):
            self._spend(4 * (1 + len(term.parts)))
            shapes = list(self._shapes(term, value))
            implied = _implied_kind(term.described)
            for shape in shapes:
                is_wanted = implied in (None, kind_of(shape))
                (value.choices if is_wanted else value.unwanted).append(shape)
            for one_of, branch in term.picks:
                self._spend(len(shapes))
                self._one_ofs[value, one_of].setdefault(branch, []).extend(shapes)

    def _shapes(self, term: Term, value: Value) -> Iterator[Shape]:
        parts = term.parts
        if term.has_constants:
            yield from scalars.constants(self._document, parts)
            return
        kinds = kinds_of(parts)
        if any(scalars.excluded(parts, kind) for kind in kinds & {"object", "array"}):
            self._document.leave_to_check("the opposite of a constant array or object")
        if "object" in kinds:
            yield from self._object(term, value)
        if "array" in kinds:
            yield from self._array(parts, value.label)
        if "string" in kinds:
            for text in scalars.texts(self._document, parts):
                if text not in self._texts:
                    self._texts[text] = possible_text(self._document, text)
                yield from filter(None, [self._texts[text]])
        if "integer" in kinds:
            self._spend(20 * any(part.keys() - {"type"} & CONSTRAINTS for part in parts))
            yield from scalars.numbers(self._document, parts, whole="number" not in kinds)
        for kind, words in (("boolean", (True, False)), ("null", (None,))):
            if kind in kinds:
                yield from (Constant(w) for w in words if w not in scalars.excluded(parts, kind))

    def _array(self, parts: Sequence[Schema], label: str) -> Iterator[Array]:
        least, most = counts(parts, "Items")
        length = max(map(len, all_of(parts, "prefixItems")), default=0)
        self._spend(length)
        leading = [list(self._item_schemas(parts, index)) for index in range(length)]
        rest = list(self._item_schemas(parts, length))
        containing = [part for part in parts if "contains" in part]
        fewest = [counts([{"minContains": 1} | part], "Contains")[0] for part in containing]
        least = max([least, *fewest])
        # A tuple that is silent about further items has none.
        has_others = rest or containing or not length or least > length
        # The items that it must contain come first, which a tool's model would not expect.
        room = _MOST_CONTAINED if most is None else min(most, _MOST_CONTAINED)
        fits = not length and sum(fewest) <= room
        if fits and not self._document.is_lenient:
            for part, count in zip(containing, fewest, strict=True):
                leading += [[*rest, part["contains"]]] * count
            least = max(least, len(leading))
        if containing and (not fits or all_of(containing, "maxContains")):
            self._document.leave_to_check("this 'contains'")
        others = self._value(rest, f"{label}-item") if has_others else None
        if most is None or least <= most:
            items = [self._value(schemas, label) for schemas in leading[:most]]
            is_unique = any(all_of(parts, "uniqueItems")) and (most is None or most > 1)
            yield Array(items, others, least, most, is_unique)

    def _item_schemas(self, parts: Sequence[Schema], index: int) -> Iterator[Schema | bool]:
        def own(part: Schema) -> list[Schema | bool]:
            return part.get("prefixItems", [])[index : index + 1] or all_of([part], "items")

        for part in parts:
            yield from own(part)
            if "unevaluatedItems" in part:
                scope = self._scope(part, "unevaluatedItems")
                if not any(own(each) or "contains" in each for each in scope):
                    yield part["unevaluatedItems"]

    def _object(self, term: Term, owner: Value) -> Iterator[Object]:
        parts, budget = term.parts, self._document.budget
        least, most = counts(parts, "Properties")
        keys = [key for listed in all_of(parts, "properties") for key in listed]
        required = [key for each in all_of(parts, "required") for key in each]
        sources = [source for given in all_of(parts, "patternProperties") for source in given]
        self._spend((len(keys) + len(required)) // 8 + len(sources))
        patterns = [self._document.patterns[source] for source in dict.fromkeys(sources)]
        rules = all_of(parts, "propertyNames")
        names = self._names(rules, owner) if rules else [Text()]
        is_open = _is_open(term, is_root=owner is self.root) or least > len(keys)
        spelled = [each.value for each in names if isinstance(each, Constant)]
        free = [each for each in names if isinstance(each, Text)]

        def member(key: str | None, matched: list[Pattern]) -> Value:
            return self._value(self._member_schemas(parts, key, matched), key or "other")

        listed, known = {}, {*keys, *required}
        is_name = scalars.judge(self._document, rules)
        for key in dict.fromkeys(keys + required + spelled):
            matched = [each for each in patterns if each.is_in(key, budget)]
            if key in known and not is_name(key):
                listed[key] = self._value([False], key)
            elif key in known or is_open or matched:
                listed[key] = member(key, matched)
        by_pattern = {pattern: member(None, [pattern]) for pattern in patterns if free}
        others, needed = member(None, []), frozenset(required)
        if most is None or max(least, len(needed)) <= most:
            texts = () if Text() in free else tuple(free)
            is_open &= bool(free)
            shape = Object(
                listed, needed, by_pattern, others, is_open, least, most, texts, is_map=not keys
            )
            yield with_possible_keys(self._document, shape, lambda: self._value([], "other"))

    def _names(self, rules: list[Schema | bool], owner: Value) -> list[Shape]:
        terms = self._terms.of([_PLAIN["string"], *rules])
        if any(term.picks for term in terms):
            self._document.leave_to_check("a 'oneOf' in 'propertyNames'")
        names = [shape for term in terms for shape in self._shapes(term, owner)]
        # Zod describes numeric keys as numbers, which no key is.
        return names or [Text()] * (self._document.is_lenient and False not in rules)

    def _member_schemas(
        self, parts: Sequence[Schema], key: str | None, matched: list[Pattern]
    ) -> Iterator[Schema | bool]:
        def own(part: Schema) -> list[Schema | bool]:
            by_pattern = part.get("patternProperties", {})
            found = [by_pattern[each.source] for each in matched if each.source in by_pattern]
            if key in part.get("properties", ()):
                found.insert(0, part["properties"][key])
            return found or all_of([part], "additionalProperties")

        for part in parts:
            yield from own(part)
            if "unevaluatedProperties" in part:
                scope = self._scope(part, "unevaluatedProperties")
                if not any(map(own, scope)):
                    yield part["unevaluatedProperties"]

    def _scope(self, part: Schema, keyword: str) -> list[Schema]:
        """The parts that may evaluate something for this one. Whether they do depends on the value.
        One with the same keyword evaluates everything."""
        self._document.leave_to_check(repr(keyword))
        inner = self._document.in_place(part)
        if any(keyword in each for each in inner[1:]):
            return [{"items": True, "additionalProperties": True}]
        return inner


def _is_open(term: Term, *, is_root: bool) -> bool:
    """Only the described keys where the schema is silent about others, as in llama.cpp: a model
    that may invent keys often never stops."""
    described = {key for listed in all_of(term.described, "properties") for key in listed}
    # Within a schema, an empty `properties` stands for free-form data. At the top, for no data.
    is_empty = is_root and bool(all_of(term.described, "properties"))
    return (
        not (described or is_empty or all_of(term.described, "patternProperties"))
        or any(all_of(term.described, key) for key in _ASKING_FOR_MORE)
        or bool(all_of(term.parts, "minProperties"))
        or not all(map(described.issuperset, all_of(term.described, "required")))
    )


def _implied_kind(parts: Sequence[Schema]) -> str | None:
    keywords = {keyword for part in parts for keyword in CONSTRAINTS & part.keys()}
    if keywords & {"type", "const", "enum"}:
        return None
    return next((kind for kind, signs in _IMPLYING.items() if signs & keywords), None)
