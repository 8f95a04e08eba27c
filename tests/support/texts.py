"""Texts for tokenizers and for comparing models."""

from hypothesis import strategies

VARIED = [
    "",
    " ",
    "   ",
    "\n",
    "\n\n\n",
    " \t\r\n \n",
    "Hello world",
    " Hello  world ",
    "It's late, we'RE tired; they've gone, I'd say, and you'll o'erleap it.",
    "3 33 333 3333 3.14159 1,000,000 2024-01-31 0x1F ½ ² ٣٤ Ⅷ",
    "def f(x):\n\tif x:\n        return [x**2, {'a': None}]  # note\r\n",
    "https://example.org/a_b?c=d&e=%20#f user@example.org",
    "!!!???...---___***((([[[{{{",
    "naïve café Zürich ß ẞ İ ǆ e\u0301 ﬁ",
    "Привет, мир! Καλημέρα κόσμε. שלום עולם مرحبا بالعالم",
    "天空为什么是蓝色的。こんにちは、世界。안녕하세요 สวัสดี नमस्ते",
    "🦙 👩\u200d👩\u200d👧 🇳🇴 ✅\ufe0f",
    "a\u00a0b\u2003c\u2028d\u3000e\u200bf\ufeffg\x85h",
    "nul\0 bell\a escape\x1b[0m separators\x1c\x1f delete\x7f",
    "<not a token> <|im_start <s <0x41>",
    "a" * 300,
    " " * 100 + "x",
]

# Unassigned characters are left out: libraries differ in how much of Unicode they know.
_CHARACTERS = strategies.characters(exclude_categories=["Cs", "Cn"])
_FRAGMENTS = strategies.sampled_from(
    [" ", "  ", "\n", "\r\n", "\t", "'s", "'LL", "1", "234", ".", "/", " the", "ing", "Sky", "é"]
)
ANY_TEXT = strategies.lists(_CHARACTERS | _FRAGMENTS, max_size=30).map("".join)

PROSE = """\
The village stood where two rivers met, and for most of its history it had lived on the tolls
from its single stone bridge. When the railway came in 1874, the carts stopped, the inns closed one
after another, and the young people left for the mills on the coast. Those who stayed turned to
sheep. It was a hard living, but the hills were good for little else, and wool could wait for a
buyer in a way that milk could not.

Light from the sun looks white, but it is a mixture of all colours. As it passes through the air,
molecules of nitrogen and oxygen scatter the short waves far more strongly than the long ones, so
blue light reaches our eyes from every part of the sky. At sunset the light crosses much more air,
most of the blue is lost along the way, and what remains is red and orange.

def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2 == 1:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2

To make the soup, soften two onions in butter over a low heat for twenty minutes. Add the potatoes,
a bay leaf and a litre of stock, and simmer until everything is tender. Season it only at the end,
because the stock grows saltier as it reduces.

"Are you sure this is the right road?" she asked.
"I was sure an hour ago," he said, and turned the map the other way up. "Now I am only hopeful."

A train leaves at 9:15 and travels 120 kilometres at 80 kilometres an hour. The journey takes 1.5
hours, so it arrives at 10:45. If it ran 20 kilometres an hour faster, it would save 18 minutes.

The court held that the tenant was not liable for the damage, since the landlord had known about the
leaking roof for more than a year and had done nothing to repair it. An appeal was dismissed, and
the case is still cited whenever a contract is silent about who must maintain a building.

Le matin, le marché s'installe sur la place, et les habitants viennent acheter du pain.
"""
