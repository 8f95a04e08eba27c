"""A model that the server can load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from surefoot.errors import UnsupportedFeatureError
from surefoot.server.settings import ModelSettings

Message = Mapping[str, Any]


@dataclass(frozen=True)
class Modelfile:
    """What Ollama's store holds beside a model's weights."""

    digest: str = ""
    template: str = ""  # In Go's language, so it is only shown.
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
    name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name.removeprefix("huggingface.co/").removeprefix("hf.co/").removesuffix(":latest")
