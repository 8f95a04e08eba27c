"""Turns `Llama`'s device arguments into the engine's settings."""

import re
from collections.abc import Iterable
from dataclasses import replace

from surefoot.errors import InvalidArgumentError
from surefoot.model.arguments import whole_number
from surefoot.native.context import ContextSettings, Device
from surefoot.native.handles import checked_float

_SPLIT_MODE_NONE = 0
_ALL_LAYERS = 2**31 - 1


def with_devices(
    settings: ContextSettings,
    *,
    device: object,
    n_gpu_layers: int | None,
    main_gpu: int,
    split_mode: int,
    tensor_split: Iterable[float] | None,
) -> ContextSettings:
    name = str(device or "auto")  # Some callers pass a torch.device.
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", name)):
        raise InvalidArgumentError(
            f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}"
        )
    layers = (
        None if n_gpu_layers is None else whole_number("n_gpu_layers", n_gpu_layers, -_ALL_LAYERS)
    )
    if name.startswith("cuda") and layers == 0:
        raise InvalidArgumentError(
            f"device={name!r} requires a GPU, but n_gpu_layers=0 forbids one"
        )
    if name == "cpu" or layers == 0:
        return replace(settings, device=Device.CPU)

    if not isinstance(tensor_split, Iterable | None):
        raise InvalidArgumentError(f"tensor_split must be a list of numbers, not {tensor_split!r}")
    split = () if tensor_split is None else tensor_split
    shares = tuple(checked_float("tensor_split", share) for share in split)
    main = whole_number("main_gpu", main_gpu, 0)
    # Splitting by rows is llama.cpp's tuning of the same request, so it splits by layers too.
    is_single = whole_number("split_mode", split_mode, 0, 3) == _SPLIT_MODE_NONE
    is_wanted = layers is not None or any(shares) or main > 0
    mode = Device.PREFER_GPU if is_wanted else Device.AUTO
    return replace(
        settings,
        device=Device.REQUIRE_GPU if name.startswith("cuda") else mode,
        gpu_layers=_ALL_LAYERS if layers is not None and layers < 0 else layers or 0,
        main_gpu=int(match[1] or main),
        single_gpu=is_single or match[1] is not None,
        tensor_split=shares,
    )
