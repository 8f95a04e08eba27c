"""The flags that change what a model computes or caches. They are spelled as llama.cpp's."""

from argparse import Action, ArgumentError, ArgumentParser, Namespace
from typing import Any

from surefoot.cli import values
from surefoot.errors import InvalidArgumentError
from surefoot.util.override_syntax import parse_overrides

# By the values of `Llama`'s keywords.
_CACHE_TYPES = {"f16": 1, "q8_0": 8}
_ROPE_SCALINGS = {"none": 0, "linear": 1, "yarn": 2, "longrope": 3}

# By `Llama`'s keyword: the kind of value, and the help.
_STRETCHING = {
    "rope_freq_base": (values.non_negative, "RoPE's base"),
    "yarn_orig_ctx": (values.whole_number(0), "the context before stretching"),
    "yarn_ext_factor": (values.probability, "0 stretches every frequency alike, and 1 is YaRN"),
    "yarn_attn_factor": (values.positive, "multiplies queries and keys"),
    "yarn_beta_fast": (values.positive, "frequencies with more turns than this are kept"),
    "yarn_beta_slow": (values.positive, "those with fewer are stretched in full"),
}


class _OneAdapter(Action):
    """llama.cpp applies each that is named, so the last must not win in silence."""

    def __call__(self, _: ArgumentParser, given: Namespace, path: Any, flag: Any = None) -> None:
        if given.lora not in (None, path):
            raise ArgumentError(self, "only one adapter can be applied")
        given.lora = path


class _Overrides(Action):
    """Checks them before any download starts."""

    def __call__(self, _: ArgumentParser, given: Namespace, entry: Any, flag: Any = None) -> None:
        given.override_kv = [*(given.override_kv or ()), entry]
        try:
            parse_overrides(given.override_kv)
        except InvalidArgumentError as error:
            raise ArgumentError(self, str(error)) from None


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("changing the model")
    group.add_argument(
        "--lora", type=values.name, action=_OneAdapter, metavar="FILE", help="a GGUF LoRA adapter"
    )
    group.add_argument(
        "--lora-scale", type=values.number, metavar="N", help="its strength (default: 1)"
    )
    group.add_argument(
        "--override-kv",
        action=_Overrides,
        metavar="KEY=TYPE:VALUE",
        help="replace a metadata value; TYPE is int, float, bool or str; repeatable",
    )
    for letter, kind in (("k", "keys"), ("v", "values")):
        group.add_argument(
            f"-ct{letter}",
            f"--cache-type-{letter}",
            type=str.lower,
            choices=_CACHE_TYPES,
            metavar="TYPE",
            help=f"of the cached {kind}: %(choices)s (default: f16)",
        )
    group.add_argument(
        "--swa-full", action="store_true", help="keep what has left a sliding window cached"
    )
    _add_stretching_arguments(parser)


def _add_stretching_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("stretching the context (defaults: the model's)")
    group.add_argument(
        "--rope-scaling", type=str.lower, choices=_ROPE_SCALINGS, metavar="KIND", help="%(choices)s"
    )
    factor = group.add_mutually_exclusive_group()
    factor.add_argument(
        "--rope-scale", type=values.positive, metavar="N", help="stretch it N times"
    )
    factor.add_argument(
        "--rope-freq-scale", type=values.non_negative, metavar="N", help="stretch it 1/N times"
    )
    for name, (kind, purpose) in _STRETCHING.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N", help=purpose)


def llama_options(arguments: Namespace) -> dict[str, Any]:
    """Only those that were given."""
    if arguments.lora_scale is not None and not arguments.lora:
        raise InvalidArgumentError("--lora-scale has no adapter to scale: also give --lora")
    factor = arguments.rope_scale
    options = {name: getattr(arguments, name) for name in _STRETCHING} | {
        "lora_path": arguments.lora,
        "lora_scale": arguments.lora_scale,
        "kv_overrides": arguments.override_kv and parse_overrides(arguments.override_kv),
        "type_k": _CACHE_TYPES.get(arguments.cache_type_k),
        "type_v": _CACHE_TYPES.get(arguments.cache_type_v),
        "swa_full": arguments.swa_full or None,
        "rope_scaling_type": _ROPE_SCALINGS.get(arguments.rope_scaling),
        "rope_freq_scale": 1 / factor if factor else arguments.rope_freq_scale,
    }
    return {name: value for name, value in options.items() if value is not None}
