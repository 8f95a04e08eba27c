"""The flags of the declared options, which every command spells alike."""

from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, Namespace
from collections.abc import Collection, Mapping
from typing import Any

from surefoot.cli import values
from surefoot.errors import InvalidArgumentError
from surefoot.model.options import kinds
from surefoot.model.options.declaring import Option
from surefoot.model.options.load import LoadOptions

# Flags that stand for a value of an option: their spellings, that value, and their help.
_SHORTHANDS: dict[str, tuple[str, object, str]] = {
    "n_cpu_moe": ("-cmoe --cpu-moe", -1, "keep them all there"),
    "use_mmap": ("--no-mmap", False, "copy all weights instead of mapping the file"),
}


class _Adapter(Action):
    """llama.cpp applies each that is named, so the last must not win in silence."""

    def __call__(self, _: ArgumentParser, given: Namespace, path: Any, flag: Any = None) -> None:
        if given.lora_path not in (None, path):
            raise ArgumentError(self, "only one adapter can be applied")
        given.lora_path = path


class _Items(Action):
    """Reads the items of every use of the flag together. `const` is their kind."""

    def __call__(self, _: ArgumentParser, given: Namespace, new: Any, flag: Any = None) -> None:
        texts = vars(given).setdefault(f"_{self.dest}", [])
        texts += new if isinstance(new, list) else [new]
        try:
            setattr(given, self.dest, self.const.read(texts))
        except InvalidArgumentError as error:
            raise ArgumentError(self, str(error)) from None


def add_load_flags(
    parser: ArgumentParser, *, without: Collection[str] = (), is_greedy: bool = False
) -> None:
    """`without` names options or groups. With `is_greedy`, a switch takes a value that follows it
    and a list takes all, as in llama-cpp-python's server."""
    groups: dict[str, Any] = {}
    for name, option in LoadOptions.declared().items():
        if name in without or option.group in without:
            continue
        if option.group not in groups:
            groups[option.group] = parser.add_argument_group(option.group)
        group = groups[option.group]
        if name in (*_SHORTHANDS, "rope_freq_scale"):
            group = group.add_mutually_exclusive_group()
        add_flag(group, name, option, is_greedy=is_greedy)
        if name in _SHORTHANDS:
            flags, value, help = _SHORTHANDS[name]
            group.add_argument(
                *flags.split(), dest=name, action="store_const", const=value, help=help
            )
        if name == "rope_freq_scale":
            group.add_argument(
                "--rope-scale",
                dest=name,
                type=lambda text: 1 / values.of(kinds.POSITIVE)(text),
                metavar="N",
                help="a context of N times the length",
            )


def add_flag(group: Any, name: str, option: Option, *, is_greedy: bool = False) -> None:
    kind = option.kind
    reading: dict[str, Any] = {"type": values.of(kind), "metavar": kind.metavar}
    if kind.is_list:
        reading |= {
            "type": str,
            "action": _Items,
            "const": kind,
            "nargs": "+" if is_greedy else None,
        }
    elif kind is kinds.SWITCH and is_greedy:
        reading |= {"nargs": "?", "const": True}
    elif kind is kinds.SWITCH:
        reading = {"action": "store_const", "const": True}
    elif name == "lora_path":
        reading["action"] = _Adapter
    group.add_argument(*flags_of(name, option), dest=name, help=option.help or SUPPRESS, **reading)


def flags_of(name: str, option: Option | None = None) -> list[str]:
    """The short one, then the one that messages name, then the rest."""
    aliases = option.aliases if option else ()
    return [*aliases, f"--{name.replace('_', '-')}"]


def flags_by_keyword() -> Mapping[str, str]:
    return {
        name: next(flag for flag in flags_of(name, option) if flag.startswith("--"))
        for name, option in LoadOptions.declared().items()
    }


def load_options(arguments: Namespace, **own: Any) -> LoadOptions:
    """`own` are those that the command sets itself."""
    options = LoadOptions.of(vars(arguments) | own)
    if options.lora_scale is not None and not options.lora_path:
        raise InvalidArgumentError("--lora-scale has no adapter to scale: also give --lora")
    return options
