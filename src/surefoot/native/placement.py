"""Where a model runs, as the engine's allocations show it."""

from dataclasses import dataclass


def format_bytes(count: int) -> str:
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


@dataclass(frozen=True)
class DevicePlacement:
    device: str
    kernels: str
    layers: range
    weight_bytes: int  # Held in the device's own memory.
    mapped_bytes: int  # Weights read straight from the file.
    cache_bytes: int
    scratch_bytes: int
    expert_layers: range = range(0)  # A GPU's layers whose experts run here.
    has_predictor: bool = False  # Layers for multi-token prediction.

    def __str__(self) -> str:
        layers = f"layers {self.layers[0]}-{self.layers[-1]}" if self.layers else "no layers"
        if experts := self.expert_layers:
            guests = f"experts of layers {experts[0]}-{experts[-1]}"
            layers = f"{layers}, {guests}" if self.layers else guests
        if self.has_predictor:
            layers += ", multi-token prediction"
        sizes = {
            "weights": self.weight_bytes,
            "mapped from the file": self.mapped_bytes,
            "KV cache": self.cache_bytes,
            "scratch": self.scratch_bytes,
        }
        used = [f"{format_bytes(size)} {name}" for name, size in sizes.items() if size]
        return f"{self.device} ({self.kernels}): {', '.join([layers, *used])}"


class Placement(tuple[DevicePlacement, ...]):
    """The devices in layer order. Prints as a line for each."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))

    __repr__ = __str__
