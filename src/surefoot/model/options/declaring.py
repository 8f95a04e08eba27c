"""Options as the fields of a dataclass."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from surefoot.errors import InvalidArgumentError
from surefoot.model.options.kinds import Kind

_OptionsT = TypeVar("_OptionsT", bound="Options")


class IdleOptionError(InvalidArgumentError):
    """An option would do nothing. `idle` has its names, or its key in `kv_overrides`."""

    def __init__(self, message: str, *idle: str) -> None:
        super().__init__(message)
        self.idle = idle


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str  # Without it, the option has no flag in `run`, and `--help` does not show it.
    aliases: tuple[str, ...]  # Its other flags, most of them llama.cpp's.
    group: str
    file_key: str  # After `general.sampling.`, if a model's file can recommend a value.


def option(
    kind: Kind,
    help: str = "",
    aliases: str = "",
    *,
    group: str = "",
    file_key: str = "",
    default: Any = None,
) -> Any:
    declared = Option(kind, help, tuple(aliases.split()), group, file_key)
    return field(default=default, metadata={"option": declared})


@dataclass
class Options:
    """Each value that is not None is checked as its kind says."""

    def __post_init__(self) -> None:
        options = self.declared()
        for name, value in vars(self).items():
            if value is not None:
                setattr(self, name, options[name].kind.check(name, value))

    @classmethod
    @functools.cache
    def declared(cls) -> Mapping[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(cls)}

    @classmethod
    def of(cls: type[_OptionsT], keywords: Mapping[str, Any]) -> _OptionsT:
        """From any keywords that include these."""
        return cls(**{k: v for k, v in keywords.items() if v is not None and k in cls.declared()})

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}
