"""A model that the server can load."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from surefoot.chat.messages import Message
from surefoot.chat.templates.formats import FILE_DEFAULT, chat_templates
from surefoot.server.settings import ModelSettings
from surefoot.store import catalog, projectors
from surefoot.store.catalog import Modelfile
from surefoot.store.catalog.details import read_details, recognised_format
from surefoot.store.catalog.preparing import prepared


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    settings: ModelSettings
    modelfile: Modelfile = field(default_factory=Modelfile)
    stored: catalog.Entry | None = None
    lora: str | None = None  # The adapter by whose name it was asked for.

    @classmethod
    def of(cls, name: str, stored: catalog.Entry, settings: ModelSettings) -> "Entry":
        """What `settings` say beats what the catalogue does."""
        options, modelfile = prepared(stored, dict(settings))
        path = stored.path.absolute()
        return cls(name, path, settings.model_copy(update=options), modelfile, stored)

    def template(self) -> str:
        """The file's own, or the one that is to replace it."""
        overrides = {key: str(value) for key, value in (self.settings.kv_overrides or {}).items()}
        return chat_templates(read_details(self.path).strings | overrides).get(FILE_DEFAULT, "")

    def is_base(self) -> bool:
        """Whether a prompt is to be continued, unless the request is for a chat."""
        modelfile = self.modelfile
        means_to_chat = modelfile.system or modelfile.messages or modelfile.cannot_chat
        if means_to_chat or self.settings.chat_format or self.template():
            return False
        # Ollama gives every model that chats a template or a renderer.
        return bool(modelfile.digest) or recognised_format(self.path).is_base

    def can_see(self) -> bool:
        """It reads headers, and loads nothing."""
        if not (self.stored and self.settings.vision):
            return False
        return projectors.can_see(self.stored, self.settings.mmproj)

    def conversation(self, messages: Sequence[Message]) -> list[Message]:
        """With what the Modelfile puts first."""
        return self.modelfile.conversation(messages)
