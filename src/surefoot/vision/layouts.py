"""Turns pictures into the tiles and the marker tokens that one model wants."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from surefoot.errors import ContextOverflowError, UnsupportedFeatureError
from surefoot.text.tokenizer import Tokenizer
from surefoot.vision.families import FAMILIES
from surefoot.vision.families.base import Budget, Piece
from surefoot.vision.pictures import Picture, naming

if TYPE_CHECKING:
    from surefoot.native.tower import Tower

_CONTEXT_SHARE = 0.75  # The most that one picture takes, unless more is asked for.
# An agent sends all its pictures again with every turn.
_REMEMBERED_BYTES = 256 << 20
_REMEMBERED_PICTURES = 1024


class _LaidOut(NamedTuple):
    pieces: tuple[Piece, ...]
    row_count: int


class Layout:
    """One can be shared between threads."""

    def __init__(
        self,
        tower: "Tower",
        identity: bytes,
        tokenizer: Tokenizer,
        *,
        min_tokens: int | None,
        max_tokens: int | None,
        longest_span: int,
        context_length: int,
    ) -> None:
        ceiling = max_tokens or max(int(_CONTEXT_SHARE * context_length), min_tokens or 1)
        budget = Budget(min_tokens, max_tokens, min(ceiling, longest_span or ceiling))
        family, special = FAMILIES[tower.kind], tokenizer.special_tokens
        if missing := [marker for marker in family.markers if marker.encode() not in special]:
            raise UnsupportedFeatureError(
                f"The model's vocabulary lacks {missing[0]}, which a projector of the kind "
                f"{tower.kind!r} needs: use the model that the projector was made for"
            )
        self.spelling = family.spelling
        self.placeholder = special.get(family.row_token.encode(), 0)
        self._family = family(tower, identity, budget, self.placeholder)
        self._context_length = context_length
        self._most_remembered_rows = _REMEMBERED_BYTES // (3 * tower.cell**2)
        # The oldest first. It has no lock, which a fork or an interrupt could leave held: each
        # step on it is atomic, and a race only costs work.
        self._remembered: dict[bytes, _LaidOut] = {}

    def pieces(self, pictures: Sequence[Picture]) -> list[tuple[Piece, ...]]:
        """Of each picture of a conversation. None is decoded unless all can fit the context."""
        # All are looked up first, so that new ones cannot push out those that are still to come.
        known = {p.digest: found for p in pictures if (found := self._remembered.get(p.digest))}
        counts = []
        for number, picture in enumerate(pictures, 1):
            with naming(number, picture.name):
                found = known.get(picture.digest)
                counts.append(found.row_count if found else self._row_count(picture))
        self._check_fits(counts)
        for number, (picture, count) in enumerate(zip(pictures, counts, strict=True), 1):
            if picture.digest not in known:
                with naming(number, picture.name):
                    pieces = tuple(self._family.pieces(picture.open()))
                known[picture.digest] = _LaidOut(pieces, count)
            self._remembered.pop(picture.digest, None)
            self._remembered[picture.digest] = known[picture.digest]
        self._forget_oldest()
        return [known[picture.digest].pieces for picture in pictures]

    def _row_count(self, picture: Picture) -> int:
        return self._family.row_count(picture.open().size)

    def _check_fits(self, counts: list[int]) -> None:
        if sum(counts) > self._context_length:
            raise ContextOverflowError.of(
                f"{sum(counts)} for pictures alone",
                self._context_length,
                "send fewer pictures, or load the model with a larger n_ctx or a smaller "
                "image_max_tokens",
            )

    def _forget_oldest(self) -> None:
        rows = 0
        for age, (digest, each) in enumerate(reversed(self._remembered.copy().items())):
            rows += each.row_count
            if age >= _REMEMBERED_PICTURES or (age and rows > self._most_remembered_rows):
                self._remembered.pop(digest, None)
