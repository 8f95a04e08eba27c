"""From a rendered prompt, which may hold pictures' tags, to its ids and spans."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from surefoot.chat.markers import Markers
from surefoot.chat.picture_tags import divided
from surefoot.errors import ChatTemplateError
from surefoot.text.encoders import too_many_tokens
from surefoot.vision.families.base import Band, Piece
from surefoot.vision.layouts import Layout
from surefoot.vision.pictures import Picture
from surefoot.vision.spans import Span


def with_pictures(prompt: str, pictures: Sequence[Picture], layout: Layout) -> Iterator[Piece]:
    """Each picture's pieces stand in place of its tag."""
    parts = divided(prompt)
    if lost := set(range(len(pictures))).difference(parts):
        raise ChatTemplateError(
            f"The model's chat template would leave out picture {min(lost) + 1}: put it in a "
            "user's turn, or pass a chat_format"
        )
    laid_out = layout.pieces(pictures)
    for part in parts:
        yield from [part] if isinstance(part, str) else laid_out[part]


def tokenized(
    pieces: Iterable[Piece], markers: Markers, *, has_bos: bool, limit: int | None
) -> tuple[list[int], tuple[Span, ...]]:
    tokens: list[int] = []
    spans: list[Span] = []
    for at, piece in enumerate(_with_texts_joined(["", *pieces])):
        if isinstance(piece, Band):
            if limit is not None and len(tokens) > limit:
                raise too_many_tokens(len(tokens), limit)
            spans.append(Span(len(tokens), *piece))
            tokens += spans[-1].ids
        elif at:
            tokens += markers.tokenize_part(piece, limit, is_first=False)
        else:
            tokens = markers.tokenize(piece, has_bos=has_bos, limit=limit)
    return tokens, tuple(spans)


def _with_texts_joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """A picture's line breaks may merge with the template's into one token."""
    for is_text, group in itertools.groupby(pieces, lambda piece: isinstance(piece, str)):
        run = list(group)
        yield from ["".join(map(str, run))] if is_text else run
