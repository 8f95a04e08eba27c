"""Which projector belongs to which model, going by their names.

Headers show that a projector fits a model, but it fits every model of that family and width,
and a text model would talk nonsense about its pictures. Only names tell those apart.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from surefoot.store.file_kinds import PROJECTOR_ARCHITECTURE
from surefoot.store.parts import stem_of
from surefoot.store.projectors.projector import Blind

Words = frozenset[str]

_FORMAT = (
    r"(?:(?:ud|i1)[-_.])?(?:[it]?q[1-8](?:_(?:[0148kmsl]|nl|x{1,2}[sl]))*|(?:bf|fp?)(?:16|32)"
    r"|(?:mx|nv)fp4(?:_moe)?)"
)
_FILLER = (
    r"mmproj|projector|encoder|model|text|ggml|gguf|imat(?:rix)?|hf|mtp|\(\d+\)|[0-9a-f]{12,}"
    r"|checkpoint[-_ ]?\d*|snapshots?|output|merged"
)
_MEANINGLESS = re.compile(rf"(?<![a-z0-9])(?:{_FORMAT}|{_FILLER})(?![a-z0-9])")
_WORD = re.compile(r"\d+(?:\.\d+)?(?:[bm](?![a-z]))?|[^\W\d_]+")
_PROJECTOR = re.compile(r"mmproj|projector", re.IGNORECASE)
# Old converters name a projector after the encoder that many models share.
_ENCODERS = frozenset({"clip", "siglip", "vit"})
# F16 loses nothing that matters, at half the size of F32.
_PREFERENCE = ("f16|fp16", "bf16", "q8_0", "f32|fp32")
_MOST_LISTED = 8


@dataclass(frozen=True)
class Names:
    file: str  # With any folders that it is in, below the one that is searched.
    words: Words  # Those of the file's name that say which model it is.
    titles: frozenset[Words] = frozenset()  # The same, for each name in its header.

    @classmethod
    def of(cls, file: str, titles: Iterable[str] = ()) -> "Names":
        told = (each for each in map(words_of, titles) if each and not each & _ENCODERS)
        return cls(file, words_of(stem_of(file.rpartition("/")[2])), frozenset(told))

    @property
    def all(self) -> frozenset[Words]:
        return self.titles | {self.words} if self.words else self.titles


class Agreement(IntEnum):
    NONE = 0
    PARTLY = 1  # As a model's name holds that of the one it was tuned from.
    HEADERS = 2
    FILES = 3


@dataclass(frozen=True)
class Setting:
    """What is known of a model besides its names."""

    place: str  # For messages.
    home: Words  # The name of its repository, or of its folder.
    is_published: bool  # A publisher put these files together.
    expects_pictures: bool  # By its architecture, its template or its name.


def words_of(name: str) -> Words:
    return frozenset(_WORD.findall(_MEANINGLESS.sub(" ", name.lower())))


def is_projector_name(name: str) -> bool:
    return name.lower().endswith(".gguf") and bool(_PROJECTOR.search(name.rpartition("/")[2]))


def titles_in(metadata: Mapping[str, object]) -> tuple[str, ...]:
    name, base, size, tuning = (
        value if isinstance(value := metadata.get(f"general.{key}"), str) else ""
        for key in ("name", "basename", "size_label", "finetune")
    )
    # A projector's own size label counts the tower's weights, so its parts make no model's name.
    is_whole = base and size and metadata.get("general.architecture") != PROJECTOR_ARCHITECTURE
    return name.rpartition("/")[2], f"{base} {size} {tuning}" if is_whole else ""


def by_format(files: Iterable[str]) -> list[str]:
    return sorted(files, key=lambda file: (_format_rank(file), len(file), file))


def _format_rank(name: str) -> int:
    words = (rf"(?<![a-z0-9])({each})(?![a-z0-9])" for each in _PREFERENCE)
    ranks = (at for at, word in enumerate(words) if re.search(word, name.lower()))
    return next(ranks, len(_PREFERENCE))


def pair(
    model: Names,
    projectors: Sequence[Names],
    rivals_for: Callable[[Names], Iterable[Names]],
    setting: Setting,
) -> list[str] | Blind:
    """The files of the model's projector, the best format first.

    Every one of `projectors` may fit the model. `rivals_for` gives the other models that one fits.
    """
    own: dict[Agreement, list[Names]] = {}
    doubtful = []
    for projector in projectors:
        agreement = _agreement(model, projector)
        rivals = [] if agreement == Agreement.FILES else list(rivals_for(projector))
        rivals = [each for each in rivals if not _is_variant(model, each, setting)]
        claim = max((_agreement(each, projector) for each in rivals), default=None)
        if claim is not None and claim > agreement:
            doubtful += [projector] * bool(agreement)
        elif _is_enough(agreement, model, projector, setting) and (agreement or claim is None):
            own.setdefault(agreement, []).append(projector)
        else:
            doubtful.append(projector)
    if own:
        doubtful = own[best := max(own)]
        if best >= Agreement.HEADERS or are_one(doubtful):
            return by_format(each.file for each in doubtful)
    if not doubtful:
        return Blind()
    listed = " or ".join(sorted(each.file for each in doubtful)[:_MOST_LISTED])
    return Blind(
        f"the names do not tell whether {listed} in {setting.place} is its projector. If so, "
        "name that file with mmproj (--mmproj)"
    )


def _agreement(model: Names, projector: Names) -> Agreement:
    is_written_with_it = projector.file == f"mmproj-{model.file}"  # As converters name it.
    if is_written_with_it or (model.words and model.words == projector.words):
        return Agreement.FILES
    if model.all & projector.all:
        return Agreement.HEADERS
    if any(part < whole for part in projector.all for whole in model.all):
        return Agreement.PARTLY
    return Agreement.NONE


def _is_enough(agreement: Agreement, model: Names, projector: Names, setting: Setting) -> bool:
    if agreement >= Agreement.HEADERS or setting.is_published:
        return True
    is_at_home = _is_at_home(model, setting)
    if setting.expects_pictures:
        return bool(agreement) or is_at_home or not projector.all
    return is_at_home and not projector.all


def _is_at_home(model: Names, setting: Setting) -> bool:
    """A folder that is named after a model holds what was downloaded for it."""
    return len(setting.home) > 1 and any(
        setting.home <= name or name <= setting.home for name in model.all
    )


def _is_variant(model: Names, other: Names, setting: Setting) -> bool:
    """Publishers add words of their own to a format's name."""
    if model.words == other.words:
        return bool(model.words) or model.titles == other.titles
    sizes = {word for word in model.words ^ other.words if word[0].isdigit()}
    return len(setting.home) > 1 and setting.home <= model.words & other.words and not sizes


def are_one(projectors: Sequence[Names]) -> bool:
    """In several formats."""
    ranks = [_format_rank(each.file) for each in projectors]
    known = [rank for rank in ranks if rank < len(_PREFERENCE)]
    titles = {each.titles for each in projectors if each.titles}
    has_one_name = len({each.words for each in projectors}) == 1 and len(titles) < 2
    return has_one_name and len(set(known)) == len(known)
