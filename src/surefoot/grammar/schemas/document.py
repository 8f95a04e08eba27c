"""Reads a JSON schema, follows its references, and refuses what is not well formed."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from surefoot.errors import ArgumentWarning, GrammarError
from surefoot.grammar.budget import Budget, check_length
from surefoot.grammar.schemas import dialects, formats
from surefoot.grammar.schemas.keywords import (
    CONSTRAINTS,
    FORMS,
    TYPES,
    Schema,
    all_of,
    is_schema,
    subschemas,
    types_of,
)
from surefoot.grammar.schemas.patterns import Pattern
from surefoot.util.interrupts import reraise_interrupt, suppress
from surefoot.util.warn import warn

OPTIONS = "x-guidance"

_STEPS_FOR_A_TOOLS_PATTERN = 20_000
_DYNAMIC_ANCHOR = re.compile(r'"\$(?:dynamic|recursive)Anchor":\s*("[^"]*"|true)')
_LISTING_KEYS = frozenset({"$ref", "allOf", "anyOf", "oneOf", "properties", "patternProperties"})
_ANNOTATIONS = frozenset({
    "$comment", "$defs", "$id", "$schema", "default", "definitions", "deprecated", "description",
    "examples", "readOnly", "title", "writeOnly", OPTIONS,
})  # fmt: skip


class Document:
    """A private copy of a schema in draft 2020-12's spelling, in which every part that a value can
    reach is well formed. A lenient one drops each keyword that a strict one would refuse."""

    def __init__(
        self,
        schema: Mapping[str, Any] | str | bool,
        budget: Budget | None = None,
        *,
        is_lenient: bool = False,
    ) -> None:
        self.budget = budget or Budget()
        self.is_lenient = is_lenient
        self._text = schema_text(schema)
        self.root = _read(self._text, _finite_or_none if is_lenient else _finite)
        self.patterns: dict[str, Pattern] = {}
        self.left_to_check: list[str] = []  # What its shapes do not ensure.
        self._unknown_formats: set[str] = set()
        self._targets: dict[int, Schema | bool] = {}
        self._faulty: set[int] = set()
        self._scopes: dict[int, list[Schema]] = {}
        # By the standard, an example of a reply is a schema too: one that allows any JSON.
        if not CONSTRAINTS & self.root.keys() and (unknown := self.root.keys() - _ANNOTATIONS):
            raise GrammarError(
                f"The JSON schema would allow anything: it has no keyword such as 'type' or "
                f"'properties', only {', '.join(map(repr, sorted(unknown)))}"
            )
        self._tidy(self._walk())

    def __reduce__(self) -> tuple[type["Document"], tuple[str]]:
        """Parts are known by their identity, which a copy would not keep."""
        return Document, (self._text,)

    def target(self, schema: Schema) -> Schema | bool:
        """Of its `$ref`."""
        return self._targets[id(schema)]

    def in_place(self, part: Schema) -> list[Schema]:
        """The part, and then all within it that may describe the same value."""

        def inner(each: Schema) -> Iterator[Schema | bool]:
            for keyword in ("allOf", "anyOf", "oneOf"):
                yield from each.get(keyword, ())
            yield from (each[keyword] for keyword in ("if", "then", "else") if keyword in each)
            yield from each.get("dependentSchemas", {}).values()

        if id(part) not in self._scopes:
            self._scopes[id(part)] = self._reached([part], inner)
        self.budget.spend(len(self._scopes[id(part)]) // 4)
        return self._scopes[id(part)]

    def leave_to_check(self, what: str) -> None:
        if what not in self.left_to_check:
            self.left_to_check.append(what)

    def warn_of_unknown_formats(self) -> None:
        """By the standard, any string fits one."""
        for name in sorted(self._unknown_formats):
            warn(f"The JSON schema's string format {name!r} is not enforced", ArgumentWarning)

    def _walk(self) -> list[Schema]:
        references = _References(self.root)
        pending: list[tuple[Schema | bool, Any]] = [(self.root, None)]
        seen: dict[int, Schema] = {}
        while pending:
            part, scope = pending.pop()
            if isinstance(part, bool) or id(part) in seen:
                continue
            seen[id(part)] = part
            self.budget.spend(2)
            self._check(part)
            try:
                if "$id" in part and part is not self.root:
                    scope = references.within(part, scope)
                if "$ref" in part:
                    pending.append(references.follow(part["$ref"], scope))
                    self._targets[id(part)] = pending[-1][0]
            except GrammarError as error:
                self._drop(part, "$ref", error)
            pending += ((inner, scope) for inner in subschemas(part))
        return list(seen.values())

    def _check(self, part: Schema) -> None:
        if self.is_lenient:
            dialects.mend(part)
        for keyword, value in list(part.items()):
            if keyword in FORMS and not FORMS[keyword][1](value):
                fault = f"{keyword!r} must be {FORMS[keyword][0]}, not {value!r:.60}"
                self._drop(part, keyword, refusal(fault))
        if unknown := [name for name in types_of(part) if name not in TYPES]:
            fault = f"Invalid type: {unknown[0]}. The types are {', '.join(TYPES)}"
            self._drop(part, "type", refusal(fault))
        if "pattern" in part:
            self._compile(part, "pattern", [part["pattern"]])
        if "patternProperties" in part:
            self._compile(part, "patternProperties", part["patternProperties"])
        for keyword in ("$dynamicRef", "$recursiveRef"):
            if keyword in part:
                self._make_static(part, keyword)
        if "string" in types_of(part) and not formats.is_known(name := part.get("format")):
            self._unknown_formats.add(str(name))

    def _compile(self, part: Schema, keyword: str, sources: Iterable[str]) -> None:
        budget = self.budget
        try:
            for source in sources:
                if source not in self.patterns:
                    share = budget.share(_STEPS_FOR_A_TOOLS_PATTERN) if self.is_lenient else budget
                    self.patterns[source] = Pattern(source, share)
        except GrammarError as error:
            self._drop(part, keyword, error)

    def _make_static(self, part: Schema, keyword: str) -> None:
        """With one anchor of each name, a dynamic reference is a plain one."""
        self.budget.spend(len(self._text) // 1000)
        anchors = _DYNAMIC_ANCHOR.findall(self._text)
        if len(set(anchors)) < len(anchors):
            self._drop(part, keyword, refusal(f"its {keyword!r} has a choice of anchors"))
        else:
            part.setdefault("allOf", []).append({"$ref": part.pop(keyword)})

    def _drop(self, part: Schema, keyword: str, error: GrammarError) -> None:
        if not self.is_lenient:
            raise error
        self._faulty.add(id(part))
        if part.pop(keyword, None) is not None and keyword in _LISTING_KEYS:
            part["additionalProperties"] = True

    def _tidy(self, parts: list[Schema]) -> None:
        # Under these, a dropped keyword would rule out valid values.
        for part in parts if self._faulty else ():
            for keyword in ("not", "if"):
                within = self._reached(all_of([part], keyword), subschemas)
                if not self._faulty.isdisjoint(map(id, within)):
                    del part[keyword]
        for part in parts:
            # At `$schema`, jsonschema would go back to its own keywords, which can hang or fetch.
            part.pop("$schema", None)
            part.pop("$id", None)
            dialects.modernise(part)
            if (branch := dialects.without_nullable(part)) and "$ref" in branch:
                self._targets[id(branch)] = self._targets[id(part)]

    def _reached(
        self, starts: list[Schema | bool], inner: Callable[[Schema], Iterable[Schema | bool]]
    ) -> list[Schema]:
        """Through references too."""
        found: dict[int, Schema] = {}
        while starts:
            self.budget.spend(1)
            if isinstance(part := starts.pop(), dict) and id(part) not in found:
                found[id(part)] = part
                starts += [*inner(part), *([self.target(part)] if "$ref" in part else [])]
        return list(found.values())


class _References:
    """Looks only within the schema: its registry has no way to fetch anything."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._outermost: Any = None
        self._found: dict[tuple[str, int], tuple[Schema | bool, Any, Any]] = {}

    def within(self, part: Schema, scope: Any) -> Any:
        return self._attempt(
            part["$id"], scope, lambda resolver: resolver.in_subresource(self._resource(part))
        )

    def follow(self, reference: str, scope: Any) -> tuple[Schema | bool, Any]:
        if (key := (reference, id(scope))) not in self._found:
            found = self._attempt(reference, scope, lambda resolver: resolver.lookup(reference))
            if not is_schema(found.contents):
                raise refusal(f"the $ref {reference!r} does not point to a schema")
            self._found[key] = found.contents, found.resolver, scope
        return self._found[key][:2]

    def _attempt(self, name: object, scope: Any, action: Callable[[Any], Any]) -> Any:
        from referencing.exceptions import Unresolvable

        try:
            if self._outermost is None:
                self._outermost = self._resolver()
            return action(scope or self._outermost)
        except (Unresolvable, AttributeError, TypeError, ValueError):
            reraise_interrupt()
            raise refusal(f"{name!r} is not a place within it") from None

    def _resolver(self) -> Any:
        from referencing import Registry, Resource

        registry: Any = Registry()
        if not re.search(r'"(\$?id|\$anchor|\$dynamicAnchor)": "', json.dumps(self._root)):
            # Plain pointers need no draft, and schemas mix the drafts' spellings.
            return registry.with_resource("", Resource.opaque(self._root)).resolver()
        root = self._resource(self._root)
        registry = registry.with_resource(base := root.id() or "", root)
        # Or each look-up of an anchor would search the whole schema again.
        with suppress(AttributeError, TypeError):  # Another draft's spelling. Pointers still work.
            registry = registry.crawl()
        return registry.resolver(base)

    def _resource(self, part: Schema) -> Any:
        from referencing.jsonschema import DRAFT202012, specification_with

        return specification_with(str(self._root.get("$schema")), DRAFT202012).create_resource(part)


def schema_text(schema: Mapping[str, Any] | str | bool) -> str:
    try:
        plain = dict(schema) if isinstance(schema, Mapping) else schema
        text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        reraise_interrupt()
        raise GrammarError(f"The JSON schema is not valid JSON: {error}") from None
    check_length(text)
    return text


def refusal(fault: str) -> GrammarError:
    return GrammarError(f"The JSON schema cannot be used: {fault}")


def _read(text: str, number: Callable[[str], float | None]) -> Schema:
    try:
        copy = json.loads(text.removeprefix("\ufeff"), parse_constant=number, parse_float=number)
    except (ValueError, RecursionError) as error:
        reraise_interrupt()
        raise GrammarError(f"The JSON schema is not valid JSON: {error}") from None
    if copy is True:
        return {}
    if not isinstance(copy, dict):
        raise GrammarError(f"A JSON schema must be an object, not {text[:40]}")
    return copy


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _finite_or_none(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None
