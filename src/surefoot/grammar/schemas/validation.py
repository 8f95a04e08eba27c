"""Judges a value by its schema, with the `jsonschema` package."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from surefoot.errors import GrammarError
from surefoot.grammar.budget import Budget
from surefoot.grammar.schemas import formats
from surefoot.grammar.schemas.document import CONSTRAINTS, Document, Schema
from surefoot.util.interrupts import reraise_interrupt

_Keyword = Callable[[Any, Any, Any, Schema], Iterable[Any] | None]


def check_json(document: Document, text: str, subject: str = "The reply") -> None:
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
            f"{subject} does not fit its JSON schema: {fault}. No grammar could prevent that, so "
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
            "additionalItems": self._additional_items,
            "additionalProperties": self._additional_properties,
            "enum": self._enum,
            "exclusiveMaximum": self._exclusive("exclusiveMaximum", "maximum"),
            "exclusiveMinimum": self._exclusive("exclusiveMinimum", "minimum"),
            "items": self._items,
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
        }
        self._keywords = {k: self._charged((self._standard | own)[k]) for k in CONSTRAINTS}
        self._texts: dict[int, set[str]] = {}
        checker = FormatChecker(())
        checker.checkers.update(Draft202012Validator.FORMAT_CHECKER.checkers)
        for name, check in formats.CHECKS.items():
            checker.checks(name, (ValueError, re.error))(_for_strings(check))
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

    # Older drafts' spellings, which schemas use without naming their draft.

    def _items(self, validator: Any, given: Any, value: Any, schema: Schema) -> Any:
        keyword = "prefixItems" if isinstance(given, list) else "items"
        return self._standard[keyword](validator, given, value, schema)

    def _additional_items(self, validator: Any, given: Any, value: Any, schema: Schema) -> Any:
        if isinstance(leading := schema.get("items"), list):
            yield from (
                self._standard["items"](validator, given, value, {"prefixItems": leading}) or ()
            )

    def _exclusive(self, keyword: str, inclusive: str) -> _Keyword:
        def check(validator: Any, given: Any, value: Any, schema: Schema) -> Iterable[Any] | None:
            bound = schema.get(inclusive, False) if given is True else given
            return (
                None if bound is False else self._standard[keyword](validator, bound, value, schema)
            )

        return check


def _for_strings(check: Callable[[str], object]) -> Callable[[object], bool]:
    def holds(value: object) -> bool:
        if isinstance(value, str):
            check(value)
        return True

    return holds
