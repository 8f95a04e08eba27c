"""Texts to work on. Most come with Python, and nothing is fetched."""

import random
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

_PARAGRAPHS = [" ".join(each.split()) for text in topics.values() for each in text.split("\n\n")]
_SENTENCES = "Привет, как дела? 天空为什么是蓝色的。 Ein naïves Café in Zürich. 안녕하세요 🦙\n"

SENTENCE = "Why is the sky blue by day, and red at sunset?"
PROSE = "\n\n".join(_PARAGRAPHS)[:50_000]
CODE = Path(textwrap.__file__).read_text(encoding="utf-8")
MANY_SCRIPTS = _SENTENCES * 100
_FUNCTION = '''\
def summarize(orders, tax_rate):
    """Adds up the orders that were paid for."""
    total = 0
    skipped = []
    for order in orders:
        if order["status"] != "paid":
            skipped.append(order["id"])
            continue
        for item in order["items"]:
            total += item["price"] * item["quantity"]
        if order.get("coupon"):
            total -= order["coupon"]["amount"]
    tax = round(total * tax_rate, 2)
    return {"net": total, "tax": tax, "gross": total + tax, "skipped": skipped}
'''
RENAMING = f"Rename `total` to `amount` in this function. Give only the code.\n\n{_FUNCTION}"


def passages(count: int) -> list[str]:
    """Paragraphs of Python's manual, of the lengths that a search index holds."""
    prose = sorted({each for each in _PARAGRAPHS if 100 <= len(each) <= 800 and each[-1] == "."})
    return random.Random(0).sample(prose, count)
