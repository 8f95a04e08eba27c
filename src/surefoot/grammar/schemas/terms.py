"""Takes a schema's choices and conditions apart, into plain cases."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from surefoot.grammar.schemas.document import Document, refusal
from surefoot.grammar.schemas.keywords import CONSTRAINTS, Schema, all_of, identity, kinds_of
from surefoot.grammar.schemas.negation import Exclusion, Negations

OWN_KEYWORDS = CONSTRAINTS - {"$ref", "allOf", "anyOf", "oneOf"}
_CONDITIONS = frozenset({"not", "if", "dependentSchemas"})

# Each case is written out whole, and the parser follows them all at once.
_MOST_CASES = 64
_MOST_MEMBERS = 2000

# For each `oneOf` and branch, the other branches that a value of it might fit.
Overlaps = Mapping[tuple[int, int], Iterable[int]]


class Term(NamedTuple):
    """One way through a schema's choices. A value must fit the keywords of all its parts."""

    described: tuple[Schema, ...] = ()
    # From an `if` or a `not`. These do not say which type or which keys are wanted.
    tested: tuple[Schema, ...] = ()
    picks: tuple[tuple[int, int], ...] = ()  # Each `oneOf`, and the branch that it takes there.

    @property
    def parts(self) -> tuple[Schema, ...]:
        return self.described + self.tested

    @property
    def has_constants(self) -> bool:
        return any("const" in part or "enum" in part for part in self.parts)


class _Condition(NamedTuple):
    keyword: str
    ways: list[Term]


# In place of what is skipped, which may have listed keys.
_OPEN = Term(({"minProperties": 0},))


class Terms:
    def __init__(self, document: Document, overlaps: Overlaps) -> None:
        self._document = document
        self._spend = document.budget.spend
        self._overlaps = overlaps
        self.negations = Negations(document)
        self._known: dict[int, list[Term] | None] = {}
        self._conditions: dict[int, list[_Condition]] = {}

    def of(self, schemas: Iterable[Schema | bool]) -> list[Term]:
        """For a value that fits them all."""
        terms = self._product(map(self._terms, schemas))
        if all(_CONDITIONS.isdisjoint(part) for term in terms for part in term.parts):
            return terms
        return list(self._cases(terms))

    def _terms(self, schema: Schema | bool) -> list[Term]:
        if isinstance(schema, bool):
            return [Term()] if schema else []
        if id(schema) not in self._known:
            self._known[id(schema)] = None
            self._known[id(schema)] = self._product(list(self._factors(schema)))
        if (terms := self._known[id(schema)]) is None and not self._document.is_lenient:
            raise refusal("it is one of its own alternatives")
        return [_OPEN] if terms is None else terms

    def _factors(self, schema: Schema) -> Iterator[list[Term]]:
        """In the order of the keywords, which is that of the properties in a reply."""
        for keyword, given in schema.items():
            if keyword == "properties":
                yield [Term((schema,))]
            elif keyword == "$ref":
                yield self._terms(self._document.target(schema))
            elif keyword == "allOf":
                yield from map(self._terms, given)
            elif keyword == "anyOf":
                yield [term for branch in given for term in self._terms(branch)]
            elif keyword == "oneOf":
                yield [term for index in range(len(given)) for term in self._only(given, index)]
        if "properties" not in schema and not OWN_KEYWORDS.isdisjoint(schema):
            yield [Term((schema,))]

    def _only(self, branches: list[Schema | bool], index: int) -> list[Term]:
        pick = id(branches), index
        others = (self.negations.denial(branches[at]) for at in self._overlaps.get(pick, ()))
        factors = [self._terms(branches[index]), [Term(picks=(pick,))], *map(self._tests, others)]
        return self._product(factors)

    def _tests(self, schema: Schema | bool) -> list[Term]:
        return [Term((), term.parts, term.picks) for term in self._terms(schema)]

    def _product(self, factors: Iterable[list[Term]]) -> list[Term]:
        terms = [Term()]
        for factor in factors:
            multiplies = min(len(terms), len(factor)) > 1 and len(terms) * len(factor) > _MOST_CASES
            ways = [_OPEN] if multiplies and self._document.is_lenient else factor
            terms = [self._both(first, second) for first in terms for second in ways]
        return terms

    def _both(self, first: Term, second: Term) -> Term:
        described = {id(part): part for part in first.described + second.described}
        tested = {id(p): p for p in first.tested + second.tested if id(p) not in described}
        picks = first.picks + second.picks
        self._spend(1 + (len(described) + len(tested) + len(picks)) // 8)
        return Term(tuple(described.values()), tuple(tested.values()), picks)

    def _cases(self, terms: list[Term]) -> Iterator[Term]:
        """Splits them by one condition after another, while there is room."""
        width = max(sum(map(len, all_of(term.parts, "properties"))) for term in terms)
        room = min(_MOST_CASES, _MOST_MEMBERS // (width + 1))
        pending = deque((term, self._added(Term(), term)) for term in terms)
        while pending:
            term, conditions = pending.popleft()
            self._spend(1 + len(conditions) // 8)
            # Constants are tried against the conditions as they stand.
            if not conditions or term.has_constants:
                yield term
                continue
            (keyword, ways), *later = conditions
            joined = ((self._both(term, way), way) for way in ways)
            cases = [case for case, way in joined if not self._conflicts(case.parts, way.parts)]
            if len(cases) - 1 > room:
                self._document.leave_to_check(f"so many cases of {keyword!r}")
                pending.append((self._both(term, _OPEN), later))
            else:
                room -= len(cases) - 1
                pending += ((case, later + self._added(term, case)) for case in cases)

    def _added(self, before: Term, after: Term) -> list[_Condition]:
        known = set(map(id, before.parts))
        added = []
        for at, part in enumerate(after.parts):
            if id(part) not in known and not _CONDITIONS.isdisjoint(part):
                if id(part) not in self._conditions:
                    self._conditions[id(part)] = list(self._conditions_of(part))
                for keyword, ways in self._conditions[id(part)]:
                    if at >= len(after.described):
                        ways = [Term((), way.parts, way.picks) for way in ways]
                    added.append(_Condition(keyword, ways))
        return added

    def _conditions_of(self, part: Schema) -> Iterator[_Condition]:
        def case(test: list[Term], consequence: Schema | bool) -> list[Term]:
            return self._product([test, self._terms(consequence)])

        if "not" in part and not isinstance(part, Exclusion):
            yield _Condition("not", self._tests(self.negations.failures(part["not"])))
        if "if" in part and ("then" in part or "else" in part):
            met = case(self._tests(part["if"]), part.get("then", True))
            unmet = case(self._tests(self.negations.failures(part["if"])), part.get("else", True))
            yield _Condition("if", met + unmet)
        for key, schema in part.get("dependentSchemas", {}).items():
            absent = Term((), ({"properties": {key: False}},))
            present = Term((), ({"type": "object", "required": [key]},))
            yield _Condition("dependentSchemas", [absent, *case([present], schema)])

    def _conflicts(self, parts: Sequence[Schema], added: Sequence[Schema]) -> bool:
        """A quick look at types and tags, which rules out most combinations of conditions."""
        if (kinds := kinds_of(parts)) != {"object"}:
            return not kinds
        required = {key for keys in all_of(parts, "required") for key in keys}
        named = (*all_of(added, "properties"), *all_of(added, "required"))
        keys = {key for each in named for key in each} & required
        listed = all_of(parts, "properties")
        self._spend(1 + (len(required) + len(keys) * len(listed)) // 8)
        return any(self._has_no_value([each[k] for each in listed if k in each]) for k in keys)

    def _has_no_value(self, schemas: list[Schema | bool]) -> bool:
        allowed: list[set[Hashable]] = []
        banned: set[Hashable] = set()
        for schema in schemas:
            if schema is False:
                return True
            if isinstance(schema, dict):
                allowed += self._constants(schema)
                denied = schema.get("not")
                if isinstance(denied, dict) and len(CONSTRAINTS & denied.keys()) == 1:
                    banned = banned.union(*self._constants(denied))
        return bool(allowed) and not set.intersection(*allowed) - banned

    def _constants(self, part: Schema) -> Iterator[set[Hashable]]:
        for values in (*all_of([part], "enum"), *([each] for each in all_of([part], "const"))):
            self._spend(len(values) // 8)
            yield set(map(identity, values))
