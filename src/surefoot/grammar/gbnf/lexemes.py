"""Chooses which parts of a grammar become lexemes.

GBNF is defined character by character. llguidance is fast only when long stretches of text are
lexemes, but its lexer is greedy and never backs up: with `[a-z]+` as a lexeme, `[a-z]+ "s"` matches
nothing. So we start from the largest lexemes possible, and break up each one that could take a
byte which another reading of the same text needs for the start of its next lexeme. Single
characters never do, so this ends, and the language is unchanged.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable

from surefoot.grammar.abandonment import stop_if_abandoned
from surefoot.grammar.gbnf import nodes

# About two seconds' work. Beyond it every character is a lexeme, which is slow but still right.
_MOST_STEPS = 2_000_000

# Sets of first bytes are bit masks. No UTF-8 text has the byte that stands for a token here.
_TOKEN_BYTE = 1 << 0xFF


class _TooComplexError(Exception):
    pass


def choose_lexemes(rules: nodes.Rules, *, with_choices: bool) -> set[nodes.Node]:
    """The nodes that may be matched as one lexeme, wherever no larger one holds them."""
    regular = _free_of(rules, nodes.Token)
    lexemes = regular.copy() if with_choices else _free_of(rules, nodes.Token, nodes.Choice)
    steps = 0
    try:
        while rules[nodes.ROOT] not in lexemes:
            automaton = _Automaton(rules, regular, lexemes, steps)
            if not (greedy := automaton.greedy_lexemes()):
                break
            lexemes -= greedy
            steps = automaton.steps
    except _TooComplexError:
        return {node for node in lexemes if isinstance(node, nodes.Characters)}
    return lexemes


def _free_of(rules: nodes.Rules, *kinds: type) -> set[nodes.Node]:
    """The nodes that reach neither recursion nor a node of these kinds."""
    regular: set[nodes.Node] = set()
    visited: set[str] = set()

    def visit(rule: str) -> bool:
        if rule not in visited:
            visited.add(rule)
            for node in reversed(list(nodes.descendants(rules[rule]))):
                if isinstance(node, nodes.Reference):
                    if visit(node.rule):
                        regular.add(node)
                elif not isinstance(node, kinds) and regular.issuperset(nodes.children(node)):
                    regular.add(node)
        return rules[rule] in regular

    visit(nodes.ROOT)
    return regular


class _Automaton:
    """Accepts all that the grammar does, and more: it counts no repeats, lets a recursive rule
    return to any caller, and sees only a character's first byte. So it misses no conflict."""

    def __init__(
        self, rules: nodes.Rules, regular: set[nodes.Node], lexemes: set[nodes.Node], steps: int
    ) -> None:
        self.steps = steps
        self._rules = rules
        self._regular = regular
        self._lexemes = lexemes
        self._jumps: list[list[int]] = []
        # For the states that read: the bytes, the next state, and the lexeme that they are in.
        self._reads: dict[int, tuple[int, int, nodes.Node]] = {}
        self._lexeme_ends: set[int] = set()
        self._rule_states: dict[str, tuple[int, int]] = {}
        self._unbuilt: list[str] = []
        self._start, _ = self._shared_rule(nodes.ROOT)
        while self._unbuilt:
            start, end = self._rule_states[rule := self._unbuilt.pop()]
            self._jumps[self._add(rules[rule], start, None)].append(end)

    def greedy_lexemes(self) -> set[nodes.Node]:
        """Follows all readings of every text at once, looking for a byte that both goes on with
        one lexeme and starts another."""
        greedy: set[nodes.Node] = set()
        pending = list(self._successors(self._reachable([self._start])))
        seen = set(pending)
        while pending:
            inside = self._reachable(pending.pop(), barriers=self._lexeme_ends)
            beyond = self._reachable(inside & self._lexeme_ends)
            starting = (self._reads[state][0] for state in beyond & self._reads.keys())
            first_bytes = functools.reduce(operator.or_, starting, 0)
            for state in inside & self._reads.keys():
                read_bytes, _, lexeme = self._reads[state]
                if read_bytes & first_bytes:
                    greedy.add(lexeme)
            unseen = self._successors(inside | beyond) - seen
            seen |= unseen
            pending += unseen
        return greedy

    def _add(self, node: nodes.Node, before: int, lexeme: nodes.Node | None) -> int:
        """Adds the states that match `node` after the state `before`, and gives the last."""
        start, end = self._new_state(), self._new_state()
        self._jumps[before].append(start)
        if lexeme is None and node in self._lexemes:
            self._lexeme_ends.add(end)
            lexeme = node
        lasts = []
        match node:
            case nodes.Characters(ranges):
                self._reads[start] = (_first_bytes(ranges), end, lexeme or node)
            case nodes.Token():
                self._reads[start] = (_TOKEN_BYTE, end, node)
                self._lexeme_ends.add(end)
            case nodes.Reference(rule) if node in self._regular:
                lasts = [self._add(self._rules[rule], start, lexeme)]
            case nodes.Reference(rule):
                first, *lasts = self._shared_rule(rule)
                self._jumps[start].append(first)
            case nodes.Series(items):
                for item in items:
                    start = self._add(item, start, lexeme)
                lasts = [start]
            case nodes.Choice(items):
                lasts = [self._add(item, start, lexeme) for item in items]
            case nodes.Repeat(item, least, most):
                lasts = [self._add(item, start, lexeme)]
                if most is None or most > 1:
                    self._jumps[lasts[0]].append(start)
                if least == 0:
                    lasts.append(start)
        for last in lasts:
            self._jumps[last].append(end)
        return end

    def _shared_rule(self, rule: str) -> tuple[int, int]:
        """Its first and last state. The rule may be recursive, so all callers share one copy."""
        if rule not in self._rule_states:
            self._rule_states[rule] = (self._new_state(), self._new_state())
            self._unbuilt.append(rule)
        return self._rule_states[rule]

    def _new_state(self) -> int:
        self._spend(6)  # For its memory.
        self._jumps.append([])
        return len(self._jumps) - 1

    def _reachable(self, states: Iterable[int], barriers: Collection[int] = ()) -> set[int]:
        reached = set(states)
        pending = list(reached)
        while pending:
            if (state := pending.pop()) not in barriers:
                unseen = [target for target in self._jumps[state] if target not in reached]
                reached.update(unseen)
                pending += unseen
        self._spend(len(reached))
        return reached

    def _successors(self, states: set[int]) -> set[frozenset[int]]:
        """The sets of states that one more byte can lead to."""
        targets = defaultdict(set)
        for state in states & self._reads.keys():
            read_bytes, target, _ = self._reads[state]
            targets[read_bytes].add(target)
        alike = [-1]
        for mask in targets:
            alike = [part for group in alike for part in (group & mask, group & ~mask) if part]
        self._spend(len(alike) * len(targets) // 8)
        return {
            frozenset().union(*(targets[mask] for mask in targets if mask & group))
            for group in alike
        }

    def _spend(self, steps: int) -> None:
        stop_if_abandoned()
        self.steps += steps
        if self.steps > _MOST_STEPS:
            raise _TooComplexError


def _first_bytes(ranges: Iterable[tuple[int, int]]) -> int:
    """UTF-8 keeps the order of code points, so a range's ends give its range of first bytes."""
    mask = 0
    for low, high in ranges:
        mask |= (2 << chr(high).encode()[0]) - (1 << chr(low).encode()[0])
    return mask
