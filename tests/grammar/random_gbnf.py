"""Random grammars, and their languages worked out by brute force."""

import itertools

# The last two share their first byte.
ALPHABET = "abéè"
RULES = ("root", "other-rule", "x_1")

_LEAVES = {
    '"a"': ["a"], '"b"': ["b"], '"ab"': ["ab"], '"aab"': ["aab"], '""': [""], '"é"': ["é"],
    '"a\\u00e8"': ["aè"], "[ab]": "ab", "[^a]": "béè", "[b-é]": "béè", ".": ALPHABET,
}  # fmt: skip
_COUNTS = {
    "*": (0, 9), "+": (1, 9), "?": (0, 1), "{2}": (2, 2), "{2,}": (2, 9), "{0,2}": (0, 2),
    "{1,3}": (1, 3), "{0}": (0, 0),
}  # fmt: skip


def random_grammar(rng, longest):
    """The GBNF, and every text of up to `longest` letters of the alphabet that it matches."""

    def joined(firsts, seconds):
        return {a + b for a in firsts for b in seconds if len(a) + len(b) <= longest}

    def part(depth):
        """Its text, and a function from the rules' languages to its own."""
        kind = rng.choice(
            ["leaf", "leaf", "rule"] + ["series", "series", "choice", "count"] * depth
        )
        if kind == "leaf":
            text = rng.choice(list(_LEAVES))
            return text, lambda _: set(_LEAVES[text])
        if kind == "rule":
            name = rng.choice(RULES)
            return name, lambda known: known[name]
        (left_text, left), (right_text, right) = part(depth - 1), part(depth - 1)
        if kind == "series":
            return f"{left_text} {right_text}", lambda known: joined(left(known), right(known))
        if kind == "choice":
            return f"({left_text} | {right_text})", lambda known: left(known) | right(known)
        count = rng.choice(list(_COUNTS))
        least, most = _COUNTS[count]

        def repeated(known):
            powers = itertools.accumulate([left(known)] * most, joined, initial={""})
            return set().union(*list(powers)[least:])

        return f"({left_text}){count}", repeated

    rules = {name: (part(rng.randint(1, 3)), part(rng.randint(0, 1))) for name in RULES}
    known, before = {name: set() for name in RULES}, None
    while known != before:
        before = known
        known = {name: a[1](before) | b[1](before) for name, (a, b) in rules.items()}
    text = "".join(f"{name} ::= {a[0]} | {b[0]}\n" for name, (a, b) in rules.items())
    return text, known["root"]
