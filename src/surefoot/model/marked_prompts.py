"""Raw prompts in which a mark stands for each picture, as llama-server takes them."""

from collections.abc import Sequence

from surefoot.chat.markers import Markers
from surefoot.chat.picture_tags import Gallery
from surefoot.chat.pictures.prompts import tokenized, with_pictures
from surefoot.errors import InvalidArgumentError
from surefoot.model.loading import LoadedModel
from surefoot.model.requests import PICTURE_MARK, CallSettings, CompletionRequest
from surefoot.scheduler.picture_rows import Spans
from surefoot.vision.families.base import Piece
from surefoot.vision.layouts import Layout
from surefoot.vision.pictures import Picture


class MarkingLayout(Layout):
    """Writes a chat as such a prompt."""

    def __init__(self, layout: Layout) -> None:
        self.spelling = layout.spelling

    def pieces(self, pictures: Sequence[Picture]) -> list[tuple[Piece, ...]]:
        return [(PICTURE_MARK,)] * len(pictures)


def marked_prompt(
    model: LoadedModel, settings: CallSettings, asked: CompletionRequest
) -> tuple[list[int], Spans]:
    if not isinstance(asked.prompt, str) or asked.suffix or asked.echo:
        raise InvalidArgumentError(
            "A prompt with pictures must be text, and can have neither a suffix nor echo"
        )
    if (count := asked.prompt.count(PICTURE_MARK)) != len(asked.pictures):
        raise InvalidArgumentError(
            f"The prompt needs {PICTURE_MARK} once for each picture: it has {count} of those, "
            f"but the number of pictures is {len(asked.pictures)}"
        )
    gallery, layout = Gallery(), model.sight.layout()
    first, *rest = asked.prompt.split(PICTURE_MARK)
    tags = [gallery.add(source) for source in asked.pictures]
    tagged = first + "".join(tag + text for tag, text in zip(tags, rest, strict=True))
    pieces = with_pictures(tagged, gallery.opened(settings.open_picture), layout)
    limit = model.context.context_length
    return tokenized(pieces, Markers(model.tokenizer), has_bos=False, limit=limit)
