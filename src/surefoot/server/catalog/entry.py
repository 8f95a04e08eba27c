"""A model that the server can load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from surefoot.chat.messages import Message
from surefoot.chat.templates.formats import FILE_DEFAULT, chat_templates
from surefoot.errors import UnsupportedFeatureError
from surefoot.server.catalog.details import read_details, recognised_format
from surefoot.server.settings import ModelSettings


@dataclass(frozen=True)
class Modelfile:
    """What Ollama's store holds beside a model's weights."""

    digest: str = ""
    template: str = ""  # In Go's language.
    renderer: str = ""
    system: str = ""
    messages: Sequence[Message] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    cannot_chat: str = ""  # The reason.


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    settings: ModelSettings
    modelfile: Modelfile = Modelfile()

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

    def conversation(self, messages: Sequence[Message]) -> list[Message]:
        """With what the Modelfile puts first."""
        modelfile = self.modelfile
        if modelfile.cannot_chat:
            raise UnsupportedFeatureError(modelfile.cannot_chat)
        if messages and messages[0].get("role") in ("system", "developer"):
            return [messages[0], *modelfile.messages, *messages[1:]]
        system = [{"role": "system", "content": modelfile.system}] if modelfile.system else []
        return [*system, *modelfile.messages, *messages]


def normal_name(name: str) -> str:
    """Ollama's names ignore case, and have defaults for the registry, namespace and tag."""
    name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("ollama.com/")
    name = name.removeprefix("library/")
    return name.removeprefix("huggingface.co/").removeprefix("hf.co/").removesuffix(":latest")
