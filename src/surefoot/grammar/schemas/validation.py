"""Judges a value by its schema, with the `jsonschema` package."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from surefoot.errors import GrammarError
from surefoot.grammar.budget import Budget
from surefoot.grammar.schemas import formats
from surefoot.grammar.schemas.document import Document
from surefoot.grammar.schemas.keywords import CONSTRAINTS, Schema, exact, identity
from surefoot.util.interrupts import reraise_interrupt

_Keyword = Callable[[Any, Any, Any, Schema], Iterable[Any] | None]


def check_json(document: Document, text: str) -> None:
    """Raises unless the text is JSON that fits."""
    # What the reply's own length explains is free.
    budget = Budget(extra_steps=20 * len(text))
    try:
        fault = Validator(document, budget).fault(json.loads(text))
    except RecursionError:
        fault = "it is nested too deeply to be checked"
    except (ValueError, OverflowError) as error:
        reraise_interrupt()
        fault = f"it cannot be checked: {error}"
    if fault:
        raise GrammarError(
            f"The reply does not fit its JSON schema: {fault}. No grammar could prevent that, so "
            "say in the prompt what is needed, or try another seed"
        )


class Validator:
    """Its references are the document's, so it fetches nothing. Its work is charged to a budget,
    and its patterns have a time limit, so it cannot hang."""

    def __init__(self, document: Document, budget: Budget) -> None:
        from jsonschema import Draft202012Validator, FormatChecker, validators

        self._document = document
        self._budget = budget
        self._standard: dict[str, _Keyword] = dict(Draft202012Validator.VALIDATORS)
        own: dict[str, _Keyword] = {
            "$ref": self._reference,
            "additionalProperties": self._additional_properties,
            "enum": self._enum,
            "multipleOf": _multiple_of,
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "unevaluatedItems": self._unevaluated("unevaluatedItems", list),
            "unevaluatedProperties": self._unevaluated("unevaluatedProperties", dict),
            "uniqueItems": _unique_items,
        }
        every = self._standard | own
        self._keywords = {k: self._charged(every[k]) for k in CONSTRAINTS & every.keys()}
        self._texts: dict[int, set[str]] = {}
        checker = FormatChecker(())
        checker.checkers.update(Draft202012Validator.FORMAT_CHECKER.checkers)
        for name, check in formats.CHECKS.items():
            checker.checks(name, (ValueError, re.error))(_for_strings(check))
        # jsonschema knows these only with further packages, and a `oneOf` may tell them apart.
        for name in {"date-time", "duration", "hostname", "time", "uri"} - checker.checkers.keys():
            checker.checks(name)(functools.partial(_has_format, name))
        extend: Any = validators.extend
        self._validator = extend(Draft202012Validator, self._keywords)(
            document.root, format_checker=checker
        )

    def fault(self, value: object) -> str:
        from jsonschema.exceptions import best_match

        if (first := next(self._validator.iter_errors(value), None)) is None:
            return ""
        error = best_match([first])
        return f"at {error.json_path}, {error.message:.300}"

    def passes(self, value: object, keywords: Iterable[tuple[Schema, str]]) -> bool:
        """Only these keywords, of these parts of the document."""
        return not any(
            next(iter(self._keywords[key](self._validator, part[key], value, part) or ()), None)
            for part, key in keywords
            if key in self._keywords  # Others, such as `then`, belong to one that is.
        )

    def _charged(self, keyword: _Keyword) -> _Keyword:
        def charged(validator: Any, given: Any, value: Any, schema: Schema) -> Iterable[Any] | None:
            sizes = (len(each) for each in (given, value) if isinstance(each, dict | list | str))
            self._budget.spend(4 + sum(sizes) // 64)
            return keyword(validator, given, value, schema)

        return charged

    def _reference(self, validator: Any, _: str, value: Any, schema: Schema) -> Iterator[Any]:
        yield from validator.descend(value, self._document.target(schema))

    def _enum(self, validator: Any, given: list[Any], value: Any, schema: Schema) -> Iterator[Any]:
        """Spares a search through thousands of strings."""
        if id(given) not in self._texts:
            self._texts[id(given)] = {each for each in given if isinstance(each, str)}
        if not (isinstance(value, str) and value in self._texts[id(given)]):
            self._budget.spend(len(given) // 8)
            yield from self._standard["enum"](validator, given, value, schema) or ()

    def _pattern(self, _: Any, source: str, value: Any, schema: Schema) -> Iterator[Any]:
        from jsonschema import ValidationError

        if isinstance(value, str) and not self._is_in(source, value):
            yield ValidationError(f"{value!r} does not match {source!r}")

    def _pattern_properties(self, validator: Any, given: Schema, value: Any, _: Schema) -> Any:
        for key in value if isinstance(value, dict) else ():
            for source, part in given.items():
                if self._is_in(source, key):
                    yield from validator.descend(value[key], part, path=key)

    def _additional_properties(self, validator: Any, given: Any, value: Any, schema: Schema) -> Any:
        if isinstance(value, dict):
            sources = schema.get("patternProperties", ())
            unmatched = {
                k: v for k, v in value.items() if not any(self._is_in(s, k) for s in sources)
            }
            listed = {"properties": schema.get("properties", {})}
            yield from (
                self._standard["additionalProperties"](validator, given, unmatched, listed) or ()
            )

    def _is_in(self, source: str, text: str) -> bool:
        return self._document.patterns[source].is_in(text, self._budget)

    def _unevaluated(self, keyword: str, kind: type[Any]) -> _Keyword:
        def check(validator: Any, given: Any, value: Any, schema: Schema) -> Iterator[Any]:
            if not isinstance(value, kind):
                return
            parts = list(self._applied(validator, schema, value))
            if any(keyword in part for part in parts[1:]):
                return
            for place in value if isinstance(value, dict) else range(len(value)):
                self._budget.spend(len(parts))
                if not any(self._evaluates(validator, part, value, place) for part in parts):
                    yield from validator.descend(value[place], given, path=place)

        return check

    def _applied(self, validator: Any, part: Schema | bool, value: Any) -> Iterator[Schema]:
        """The part, and those within it that describe this value and that it fits."""
        if isinstance(part, bool):
            return
        yield part
        self._budget.spend(4)
        inner = [*part.get("allOf", ()), *([self._document.target(part)] if "$ref" in part else [])]
        branches = (*part.get("anyOf", ()), *part.get("oneOf", ()))
        inner += (branch for branch in branches if _fits(validator, branch, value))
        if "if" in part:
            keywords = ("if", "then") if _fits(validator, part["if"], value) else ("else",)
            inner += (part.get(keyword, True) for keyword in keywords)
        if isinstance(value, dict):
            inner += (
                each for key, each in part.get("dependentSchemas", {}).items() if key in value
            )
        for each in inner:
            yield from self._applied(validator, each, value)

    def _evaluates(self, validator: Any, part: Schema, value: Any, place: str | int) -> bool:
        if isinstance(place, int):
            is_listed = "items" in part or place < len(part.get("prefixItems", ()))
            return is_listed or _fits(validator, part.get("contains", False), value[place])
        is_listed = "additionalProperties" in part or place in part.get("properties", ())
        return is_listed or any(self._is_in(s, place) for s in part.get("patternProperties", ()))


def _fits(validator: Any, schema: Schema | bool, value: Any) -> bool:
    return next(validator.descend(value, schema), None) is None


def _multiple_of(validator: Any, given: float, value: Any, _: Schema) -> Iterator[Any]:
    """As the decimals that they are written as. In floats, 19.99 is no multiple of 0.01."""
    from jsonschema import ValidationError

    if validator.is_type(value, "number") and exact(value) % exact(given):
        yield ValidationError(f"{value!r} is not a multiple of {given}")


def _unique_items(_: Any, given: bool, value: Any, schema: Schema) -> Iterator[Any]:
    """Without comparing each pair."""
    from jsonschema import ValidationError

    seen = set()
    for item in value if given and isinstance(value, list) else ():
        if (key := identity(item)) in seen:
            yield ValidationError(f"the items must be unique, but {item!r:.100} comes twice")
        seen.add(key)


def _has_format(name: str, value: object) -> bool:
    return not isinstance(value, str) or bool(re.fullmatch(formats.PATTERNS[name], value))


def _for_strings(check: Callable[[str], object]) -> Callable[[object], bool]:
    def holds(value: object) -> bool:
        if isinstance(value, str):
            check(value)
        return True

    return holds
