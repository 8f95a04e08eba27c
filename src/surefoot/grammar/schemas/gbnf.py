"""Writes shapes as JSON in GBNF, for programs that edit that text or hand it to llama.cpp.

Nothing checks a reply to such a text, so what GBNF cannot express is refused.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from surefoot.errors import GrammarError
from surefoot.grammar.gbnf.json_rules import JSON_RULES, rules_as_text
from surefoot.grammar.rules import Rules, either
from surefoot.grammar.schemas import formats, gbnf_strings
from surefoot.grammar.schemas.document import Document
from surefoot.grammar.schemas.expansion import expand
from surefoot.grammar.schemas.gbnf_strings import literal, matching
from surefoot.grammar.schemas.members import Member
from surefoot.grammar.schemas.numbers import number_pattern
from surefoot.grammar.schemas.patterns import Pattern
from surefoot.grammar.schemas.shapes import Array, Number, Object, Text
from surefoot.grammar.schemas.writer import Brackets, Writer, as_json

_QUOTE = literal('"')
_COLON = 'gap ":" gap'


def schema_as_gbnf(document: Document, first_properties: Sequence[str]) -> str:
    rules = _GbnfRules()
    value = expand(document)
    if document.left_to_check:
        _refuse(document.left_to_check[0])
    root = _JsonInGbnf(rules, first_properties).write(value)
    own = {name: body for name, body in rules.bodies.items() if name not in JSON_RULES}
    return rules_as_text({"root": root} | own | JSON_RULES)


class _GbnfRules(Rules):
    def __init__(self) -> None:
        super().__init__()
        self.bodies |= JSON_RULES

    def _new_name(self, hint: str) -> str:
        name = "root-" + (re.sub(r"[^a-zA-Z0-9]+", "-", hint[:60]).strip("-") or "part")
        while name in self.bodies:
            name += f"-{len(self.bodies)}"
        return name


class _JsonInGbnf(Writer):
    def __init__(self, rules: Rules, first_properties: Sequence[str]) -> None:
        braces, brackets = (Brackets(f'"{a}" gap', f'gap "{z}"', f'"{z}"') for a, z in ("{}", "[]"))
        super().__init__(rules, 'gap "," gap', braces, brackets)
        self._places = {key: at for at, key in enumerate(dict.fromkeys(first_properties))}

    def _scalars(self, values: list[Any]) -> str:
        texts = [literal(as_json(value)) for value in values]
        return either(texts) if texts[1:] else texts[0]

    def _text(self, shape: Text) -> str:
        if shape == Text():
            return "string"
        return self._rules.rule(self._quoted(shape), "".join(shape.formats) or "string")

    def _quoted(self, shape: Text) -> str:
        if unsure := formats.CHECKS.keys() & shape.formats:
            _refuse(f"the format {min(unsure)!r}")
        if shape.unmatched:
            _refuse("the opposite of a 'pattern'")
        sources = [each.source for each in shape.patterns]
        sources += (formats.PATTERNS[name] for name in shape.formats)
        has_length = shape.least > 0 or shape.most is not None
        if len(sources) + has_length + bool(shape.excluded) > 1:
            _refuse(
                "more than one of a 'pattern', a 'format', a 'minLength' or 'maxLength', and "
                "excluded strings"
            )
        budget = self._rules.budget
        if sources:
            inside = matching(sources[0], budget)
        elif has_length:
            # Two escapes can be one character, so a string that must be long enough has few.
            unit = matching("(?s).", budget) if shape.least else "character"
            inside = f"{unit}{{{shape.least},{'' if shape.most is None else shape.most}}}"
        else:
            inside = gbnf_strings.any_text_but(shape.excluded, budget)
        return f"{_QUOTE} {inside} {_QUOTE}"

    def _number(self, shape: Number) -> str:
        if shape.step is not None:
            _refuse("'multipleOf'")
        if shape.low is None and shape.high is None:
            return "integer" if shape.whole else "number"
        pattern = number_pattern(shape.low, shape.high, whole=shape.whole)
        return self._rules.rule(matching(pattern, self._rules.budget), "number")

    def _keys(self, keys: list[str]) -> str:
        return f"{self._scalars(keys)} {_COLON}"

    def _further_key(self, shape: Object, pattern: Pattern | None) -> str:
        if shape.by_pattern:
            _refuse("'patternProperties'")
        names = (
            replace(name, excluded=(*name.excluded, *shape.listed))
            for name in shape.names or [Text()]
        )
        return f"{either(map(self._text, names))} {_COLON}"

    def _array(self, shape: Array) -> str:
        if shape.is_unique:
            _refuse("'uniqueItems'")
        return super()._array(shape)

    def _members(self, shape: Object) -> list[Member]:
        if shape.least > len(shape.required) + 1 and shape.others.choices:
            _refuse("'minProperties' with keys that are not listed, since they could repeat")
        last = len(self._places)
        return sorted(super()._members(shape), key=lambda each: self._places.get(each.key, last))


def _refuse(what: str) -> NoReturn:
    raise GrammarError(f"GBNF cannot express {what}: LlamaGrammar.from_json_schema() can")
