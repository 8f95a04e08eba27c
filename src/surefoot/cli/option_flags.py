"""The flags of the declared options, which every command spells alike."""

from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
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
    "vision": ("--no-mmproj --no-mmproj-auto", False, "refuse pictures, and load no projector"),
    "mmproj_offload": ("--no-mmproj-offload", False, "encode pictures on the CPU"),
    "speculate": ("--no-speculate", False, "do not guess tokens ahead from the text so far"),
}


class Once(Action):
    """For a flag whose first value must not be lost in silence. `const` is any other complaint."""

    def __call__(self, _: ArgumentParser, given: Namespace, value: Any, flag: Any = None) -> None:
        if getattr(given, self.dest) not in (None, value):
            raise ArgumentError(self, self.const or "it is given twice: keep one")
        setattr(given, self.dest, value)


class _Items(Action):
    """Reads the items of every use of the flag together. `const` is their kind."""

    def __call__(self, _: ArgumentParser, given: Namespace, new: Any, flag: Any = None) -> None:
        (texts := vars(given).setdefault(f"_{self.dest}", [])).append(new)
        try:
            setattr(given, self.dest, self.const.read(texts))
        except InvalidArgumentError as error:
            raise ArgumentError(self, str(error)) from None


def _refuse(_: str) -> None:
    raise ArgumentTypeError("this command does not take it: leave it out")


def add_load_flags(
    parser: ArgumentParser, *, without: Collection[str] = (), **own_groups: Any
) -> None:
    """`without` names options or their groups. `own_groups` gives options another place."""
    groups: dict[str, Any] = {}
    for name, option in LoadOptions.declared().items():
        if name in without or option.group in without:
            # Or argparse would take -s for the start of -sm.
            parser.add_argument(*flags_of(name, option), dest=name, type=_refuse, help=SUPPRESS)
            continue
        if option.group not in groups:
            groups[option.group] = parser.add_argument_group(option.group)
        group = own_groups.get(name, groups[option.group])
        if name in (*_SHORTHANDS, "rope_freq_scale"):
            group = group.add_mutually_exclusive_group()
        add_flag(group, name, option)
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


def add_flag(group: Any, name: str, option: Option) -> None:
    kind = option.kind
    reading: dict[str, Any] = {"type": values.of(kind), "metavar": kind.metavar}
    if kind.is_list:
        reading |= {"type": str, "action": _Items, "const": kind}
    elif name == "stop":
        reading |= {"action": "append", "metavar": "TEXT"}
    elif name == "ignore_eos":
        reading = {"action": "store_const", "const": True}
    elif name == "lora_path":  # llama.cpp applies each that is named.
        reading |= {
            "action": Once,
            "const": "for several adapters, use --lora-modules",
        }
    group.add_argument(*flags_of(name, option), dest=name, help=option.help or SUPPRESS, **reading)


def with_values_attached(words: list[str], *, has_prompt: bool) -> list[str]:
    """A switch may have a value after it, and a list several. argparse would give those flags
    either no word or every word, and so confuse values with operands."""
    kinds_by_flag = {
        flag: option.kind
        for name, option in LoadOptions.declared().items()
        for flag in flags_of(name, option)
    }
    attached, rest = [], words.copy()
    while rest:
        kind = kinds_by_flag.get(flag := rest.pop(0))
        if kind is kinds.SWITCH:
            # A prompt may well begin with "no" or "on".
            has_value = rest and _reads(kind, rest[0])
            has_value = has_value and (not has_prompt or rest[0].lower() in ("true", "false"))
            attached.append(f"{flag}={rest.pop(0) if has_value else 'true'}")
        elif kind and kind.is_list and rest:
            attached += [flag, first := rest.pop(0)]
            while rest and not (has_prompt and "," in first) and _reads(kind, [rest[0]]):
                attached += [flag, rest.pop(0)]
        else:
            attached.append(flag)
    return attached


def _reads(kind: kinds.Kind, text: str | list[str]) -> bool:
    try:
        kind.read(text)
    except InvalidArgumentError:
        return False
    return True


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
