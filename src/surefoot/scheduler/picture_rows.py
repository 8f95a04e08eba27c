"""Finds pictures' rows among a prompt's tokens."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace

from surefoot.errors import InvalidArgumentError
from surefoot.vision.spans import Span

Spans = tuple[Span, ...]  # In the prompt's order.


def spans_over(spans: Spans, start: int, end: int) -> Spans:
    """Those that have a row at any of these positions."""
    first = bisect_right(spans, start, key=lambda span: span.end)
    return spans[first : bisect_left(spans, end, key=lambda span: span.start)]


def span_cut_at(spans: Spans, length: int) -> Span | None:
    return next(iter(spans_over(spans, length, length)), None) if spans else None


def whole_before(spans: Spans, length: int) -> int:
    """The greatest length up to that one which cuts no span."""
    return span.start if (span := span_cut_at(spans, length)) else length


def whole_after(spans: Spans, length: int) -> int:
    return span.end if (span := span_cut_at(spans, length)) else length


def row_count(spans: Spans) -> int:
    return sum(span.end - span.start for span in spans)


def shown(tokens: Sequence[int], spans: Spans) -> list[int]:
    """As callers see them, with a token of the vocabulary for each of a picture's rows."""
    placeholder = spans[0].placeholder if spans else 0
    return [placeholder if token < 0 else token for token in tokens]


def unshown(tokens: list[int], spans: Spans) -> tuple[list[int], Spans]:
    """Of tokens that a caller was `shown`, and may have changed: with the pictures that remain."""
    tokens, kept = tokens.copy(), []
    for span in spans:
        count = tokens[span.start : span.end].count(span.placeholder)
        if count == span.end - span.start:
            tokens[span.start : span.end] = span.ids
            kept.append(span)
        elif count:
            raise cut_picture(span)
    return tokens, tuple(kept)


def cut_picture(span: Span) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The tokens from {span.start} to {span.end - 1} stand for a picture, which cannot be cut "
        "or moved: keep all of them in their place, or none"
    )


def found_in(tokens: list[int], spans: Spans) -> Spans | None:
    """The same pictures in a prompt whose text may differ. None if it has others."""
    found, at = [], 0
    for span in spans:
        while at < len(tokens) and tokens[at] >= 0:
            at += 1
        found.append(moved := replace(span, start=at))
        if tokens[at : moved.end] != span.ids:
            return None
        at = moved.end
    return None if min(tokens[at:], default=0) < 0 else tuple(found)
