"""Routed experts, which checkpoints store one by one, or fused into two tensors for each layer."""

from dataclasses import replace
from functools import partial

from surefoot.convert.architectures.decoder import (
    LONGEST_LIST,
    Decoder,
    block_tensor,
    block_weight,
)
from surefoot.convert.layout import TensorRule
from surefoot.convert.tensors import rows_of_each, transposed


class Experts:
    def __init__(
        self,
        decoder: Decoder,
        inner: int,
        module: str = "mlp.experts",
        names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj"),
    ) -> None:
        """Records the counts in the decoder's metadata. `names` are a single expert's."""
        config = decoder.config
        self.count = config.count(
            config.spelling("num_local_experts", "num_experts", "n_routed_experts"),
            most=LONGEST_LIST,
        )
        used = config.count(
            config.spelling("num_experts_per_tok", "top_k_experts"), most=self.count
        )
        decoder.metadata |= {"expert_count": self.count, "expert_used_count": used}
        self._width, self._inner, self._module, self._names = decoder.width, inner, module, names

    def router(self, source: str = "mlp.gate") -> TensorRule:
        """It is tiny, and rounding it would change which experts are chosen."""
        return block_weight("ffn_gate_inp", source, self.count, self._width).in_f32()

    def apart(self) -> list[TensorRule]:
        """Gate, up and down."""
        rules = []
        for half, name in enumerate(("gate", "up")):
            source = f"{{part}}.{self._names[half]}"
            single = self._one_by_one(name, source, self._inner, self._width)
            fused = replace(self._fused_gate_up(), target=single.target, fallback=single)
            rows = partial(rows_of_each, items=self.count, count=self._inner)
            rules.append(fused.viewed(partial(rows, first=half * self._inner)))
        return [*rules, self._matrices("down", self._width, self._inner)]

    def ungated(self, width: int) -> list[TensorRule]:
        """Up and down. They may work in a narrower space than the model's."""
        return [
            self._matrices("up", self._inner, width),
            self._matrices("down", width, self._inner),
        ]

    def fused(self) -> list[TensorRule]:
        """Gate and up in one tensor, and down."""
        fused = self._fused_gate_up()
        single = replace(
            self._one_by_one("gate_up", "{part}_proj", self._inner, self._width),
            parts=[f"{expert}.{name}" for expert in range(self.count) for name in ("gate", "up")],
            views=(partial(replace, shape=fused.shape),),
        )
        return [replace(fused, fallback=single), self._matrices("down", self._width, self._inner)]

    def _matrices(self, name: str, *shape: int) -> TensorRule:
        source = self._names[("gate", "up", "down").index(name)]
        single = self._one_by_one(name, f"{{part}}.{source}", *shape)
        return replace(self._all_at_once(name, *shape), fallback=single)

    def _fused_gate_up(self) -> TensorRule:
        return self._all_at_once("gate_up", 2 * self._inner, self._width)

    def _all_at_once(self, name: str, *shape: int) -> TensorRule:
        source = f"{self._module}.{name}_proj"
        return block_tensor(f"ffn_{name}_exps.weight", source, self.count, *shape)

    def _one_by_one(self, name: str, source: str, *shape: int) -> TensorRule:
        rule = block_weight(f"ffn_{name}_exps", f"{self._module}.{source}", *shape)
        return replace(rule, parts=range(self.count))


def or_transposed(fused: TensorRule) -> TensorRule:
    """Qwen3-VL's releases have a row for each input. As in transformers, only the shape tells."""
    count, outputs, inputs = fused.shape
    turned = replace(fused, shape=(count, inputs, outputs), views=(transposed, *fused.views))
    return replace(fused, fallback=turned)
