"""llama-cpp-python's handlers for pictures. Each names a projector, and may choose a format."""

import os
from dataclasses import replace
from typing import Any, ClassVar, NoReturn, TypeVar

from surefoot import store
from surefoot.chat.templates.formats import FILE_DEFAULT, chat_templates
from surefoot.chat.templates.named_formats import NAMED_FORMATS
from surefoot.compat.keywords import Json
from surefoot.compat.params import shows_progress
from surefoot.compat.replies import BuiltInHandler
from surefoot.errors import InvalidArgumentError, ModelNotFoundError, UnsupportedFeatureError
from surefoot.model.model import Model
from surefoot.model.requests import CallSettings, ChatRequest
from surefoot.store.entry import Modelfile
from surefoot.util.checks import path_or_name
from surefoot.vision.pictures import Picture, inline_picture, opened_picture

__all__ = [
    "Gemma4ChatHandler",
    "Llama3VisionAlpha",
    "Llama3VisionAlphaChatHandler",
    "Llava15ChatHandler",
    "Llava16ChatHandler",
    "MTMDChatHandler",
    "MiniCPMv26ChatHandler",
    "MoondreamChatHandler",
    "NanoLlavaChatHandler",
    "ObsidianChatHandler",
    "Qwen25VLChatHandler",
]

StrPath = str | os.PathLike[str]
_HandlerT = TypeVar("_HandlerT", bound="_PictureHandler")


class _PictureHandler(BuiltInHandler):
    use_gpu = True

    def __init__(self, clip_model_path: StrPath, verbose: bool = True) -> None:
        self.clip_model_path = path_or_name("clip_model_path", clip_model_path)
        self.verbose = verbose
        # The program may change its folder before it shows a picture.
        self.projector_path = os.path.abspath(os.path.expanduser(self.clip_model_path))
        if not os.path.isfile(self.projector_path):
            raise ModelNotFoundError(f"Clip model path does not exist: {self.clip_model_path}")

    @classmethod
    def from_pretrained(
        cls: type[_HandlerT],
        repo_id: str,
        filename: str | None = None,
        local_dir: StrPath | None = None,
        local_dir_use_symlinks: bool | str = "auto",
        cache_dir: StrPath | None = None,
        *,
        revision: str | None = None,
        **kwargs: Any,
    ) -> _HandlerT:
        """`filename` is a glob that picks the projector. Other keywords go to the class."""
        path = store.fetch_projector(
            path_or_name("repo_id", repo_id),
            filename,
            local_dir=local_dir,
            cache_dir=cache_dir,
            revision=revision,
            progress=shows_progress(kwargs.get("verbose")),
        )
        return cls(clip_model_path=str(path), **kwargs)

    def load_image(self, image_url: str) -> bytes:
        """The file that a URL or a path names. A subclass may get it in another way."""
        return opened_picture(image_url).data

    @staticmethod
    def get_image_urls(messages: list[Json]) -> list[str]:
        contents = (each["content"] for each in messages if isinstance(each.get("content"), list))
        given = (p["image_url"] for parts in contents for p in parts if p["type"] == "image_url")
        return [each["url"] if isinstance(each, dict) else each for each in given]

    def apply_to(self, model: Model, settings: CallSettings, request: ChatRequest) -> None:
        model.use_projector(self.projector_path, offload=self.use_gpu)
        settings.open_picture = self._opened

    def _opened(self, source: object) -> Picture:
        if isinstance(source, str):
            return inline_picture(self.load_image(source))
        return opened_picture(source)


def with_projector_of_handler(keywords: Json) -> dict[str, Any]:
    """Those of `Llama()`, so that a projector of another model is refused as the model loads."""
    if not isinstance(handler := keywords["chat_handler"], _PictureHandler):
        return dict(keywords)
    if keywords["vision"] is False:
        raise InvalidArgumentError(f"{type(handler).__name__} is for pictures, but vision is False")
    offloads = keywords["mmproj_offload"] if handler.use_gpu else False
    return {**keywords, "mmproj": handler.projector_path, "mmproj_offload": offloads}


class MTMDChatHandler(_PictureHandler):
    """Uses the model's own template."""

    def __init__(
        self, clip_model_path: StrPath, verbose: bool = True, use_gpu: bool = True
    ) -> None:
        super().__init__(clip_model_path, verbose)
        self.use_gpu = use_gpu

    def apply_to(self, model: Model, settings: CallSettings, request: ChatRequest) -> None:
        super().apply_to(model, settings, request)
        if FILE_DEFAULT in chat_templates(model.metadata):
            settings.chat_format = FILE_DEFAULT


class Gemma4ChatHandler(MTMDChatHandler): ...


class Llava15ChatHandler(_PictureHandler):
    """Has a format of its own. A subclass may give a Jinja template as its `CHAT_FORMAT`."""

    _format: ClassVar = NAMED_FORMATS["llava-1-5"]
    DEFAULT_SYSTEM_MESSAGE: str | None = _format.default_system
    CHAT_FORMAT: str | None = None

    def apply_to(self, model: Model, settings: CallSettings, request: ChatRequest) -> None:
        super().apply_to(model, settings, request)
        system = self.DEFAULT_SYSTEM_MESSAGE
        if self.CHAT_FORMAT is None:
            settings.formatter = replace(self._format, default_system=system)
            return
        settings.formatter = model.prompter.template_formatter(self.CHAT_FORMAT)
        if system and isinstance(request.messages, list | tuple) and not model.modelfile.system:
            request.messages = Modelfile(system=system).conversation(request.messages)


class Qwen25VLChatHandler(Llava15ChatHandler):
    _format: ClassVar = NAMED_FORMATS["qwen2.5-vl"]
    DEFAULT_SYSTEM_MESSAGE = _format.default_system


class _UnsupportedHandler(Llava15ChatHandler):
    """Libraries import these whether or not they use them."""

    _family: ClassVar[str]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._refuse()

    @classmethod
    def from_pretrained(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        cls._refuse()

    @classmethod
    def _refuse(cls) -> NoReturn:
        raise UnsupportedFeatureError(
            f"{cls.__name__} is for {cls._family}, whose way of reading images is not supported. "
            "Use a model of a family in docs/vision.md, such as Qwen 3.5, Gemma 4 or SmolVLM, "
            "which needs no chat_handler"
        )


class Llama3VisionAlphaChatHandler(_UnsupportedHandler):
    _family = "llama-3-vision-alpha"


Llama3VisionAlpha = Llama3VisionAlphaChatHandler


class Llava16ChatHandler(_UnsupportedHandler):
    _family = "LLaVA 1.6"


class MiniCPMv26ChatHandler(_UnsupportedHandler):
    _family = "MiniCPM-V"


class MoondreamChatHandler(_UnsupportedHandler):
    _family = "Moondream"


class NanoLlavaChatHandler(_UnsupportedHandler):
    _family = "nanoLLaVA"


class ObsidianChatHandler(_UnsupportedHandler):
    _family = "Obsidian"
