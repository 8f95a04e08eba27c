"""Tiny random files of the families that need kernels of their own, in any size and format.

They need only numpy, so that a machine with a card can run them. Each token's embedding names its
experts by a wide margin, so that no rounding can change the choice.
"""

import numpy as np

from support.tiny_gguf import SMALL, Tensor, TinyModel

_MARGIN = 10


class _TinyFamily:
    architecture: str

    def __init__(self, layers, *, format="F32", width=32, hidden=32, experts=6, used=2):
        self.format, self.width, self.hidden = format, width, hidden
        self.experts, self.used = experts, used
        self.rng = np.random.default_rng(0)
        self.tensors = {}
        self.metadata = {"general.architecture": self.architecture}
        self.metadata |= {k: v for k, v in TinyModel("F32", SMALL).metadata.items() if "token" in k}
        self.set(
            {"context_length": 1024, "embedding_length": width, "block_count": layers}
            | {"feed_forward_length": hidden, "attention.layer_norm_rms_epsilon": 1e-5}
            | {"expert_count": experts, "expert_used_count": used}
            | {"expert_feed_forward_length": hidden}
        )
        self.matrix("output", SMALL.vocab_size, width)
        self.norms("", "output_norm")

    def set(self, settings):
        self.metadata |= {f"{self.architecture}.{key}": value for key, value in settings.items()}

    def drop(self, word):
        """The keys of a feature that no layer has."""
        self.metadata = {key: value for key, value in self.metadata.items() if word not in key}

    def embed(self, scale=1.0):
        """Every token chooses the last expert, and others at random."""
        table = self.rng.standard_normal((SMALL.vocab_size, self.width))
        for row in table:
            others = self.rng.choice(self.experts - 1, self.used - 1, replace=False)
            row[[*others, self.experts - 1]] += _MARGIN
        self.tensors["token_embd.weight"] = Tensor.of(table * scale)

    def values(self, name, shape, mean=0.0, spread=0.2):
        self.tensors[name] = Tensor.of(self.rng.normal(mean, spread, shape))

    def norms(self, prefix, *names, size=None):
        for name in names:
            self.values(f"{prefix}{name}.weight", size or self.width, 1, 0.1)

    def matrix(self, name, rows, columns, *, stack=(), spread=1.0, bias=False):
        format = self.format(name) if callable(self.format) else self.format
        count = rows * int(np.prod(stack))
        data = Tensor.random(self.rng, count, columns, format, spread / columns**0.5).data
        self.tensors[f"{name}.weight"] = Tensor(format, data.reshape(*stack, rows, -1))
        if bias:
            self.values(f"{name}.bias", (*stack, rows))

    def attention(self, block, heads, kv_heads, size, *, parts="qkv", gated=False, bias=False):
        widths = {"q": heads * size * (1 + gated), "k": kv_heads * size, "v": kv_heads * size}
        for part in parts:
            self.matrix(f"{block}attn_{part}", widths[part], self.width, bias=bias)
        self.matrix(f"{block}attn_output", self.width, heads * size, bias=bias)

    def mlp(self, block, suffix="", *, spread=1.0, **options):
        for part in ("gate", "up"):
            name = f"{block}ffn_{part}{suffix}"
            self.matrix(name, self.hidden, self.width, spread=spread, **options)
        name = f"{block}ffn_down{suffix}"
        self.matrix(name, self.width, self.hidden, spread=spread**-2, **options)

    def moe(self, block, **options):
        self.tensors[f"{block}ffn_gate_inp.weight"] = Tensor.of(np.eye(self.experts, self.width))
        self.mlp(block, "_exps", stack=(self.experts,), **options)


class TinyQwen35(_TinyFamily):
    """Each letter is a layer: recurrent, or with gated attention."""

    architecture = "qwen35moe"

    def __init__(self, layers="ra", *, key_size=32, value_size=32, taps=4, head_size=32, **sizes):
        super().__init__(len(layers), **sizes)
        self.embed()
        key_heads, heads = 2, 4
        inner = heads * value_size
        channels = 2 * key_heads * key_size + inner
        self.set(
            {"attention.head_count": 2, "attention.head_count_kv": 1, "rope.dimension_count": 16}
            | {"attention.key_length": head_size, "attention.value_length": head_size}
            | {"attention.recurrent_layers": [letter == "r" for letter in layers]}
            | {"ssm.conv_kernel": taps, "ssm.state_size": key_size, "ssm.inner_size": inner}
            | {"ssm.group_count": key_heads, "ssm.time_step_rank": heads}
            | {"expert_shared_feed_forward_length": self.hidden}
        )
        for index, letter in enumerate(layers):
            self.norms(block := f"blk.{index}.", "attn_norm", "post_attention_norm")
            self.moe(block)
            self.mlp(block, "_shexp")
            self.values(f"{block}ffn_gate_inp_shexp.weight", (1, self.width))
            if letter == "a":
                self.attention(block, 2, 1, head_size, gated=True)
                self.norms(block, "attn_q_norm", "attn_k_norm", size=head_size)
                continue
            self.matrix(f"{block}attn_qkv", channels, self.width)
            self.matrix(f"{block}attn_gate", inner, self.width)
            self.matrix(f"{block}ssm_out", self.width, inner)
            self.norms(block, "ssm_norm", size=value_size)
            self.values(f"{block}ssm_alpha.weight", (heads, self.width))
            self.values(f"{block}ssm_beta.weight", (heads, self.width))
            self.values(f"{block}ssm_dt.bias", heads)
            self.values(f"{block}ssm_conv1d.weight", (channels, taps), 0, 0.5)
            self.values(f"{block}ssm_a", heads, -0.05, 0.01)


class TinyGemma4(_TinyFamily):
    """Each letter is a layer, sliding or full. The last `shared` borrow their caches."""

    architecture = "gemma4"

    def __init__(self, layers="sfsf", *, shared=2, head_sizes=(32, 64), window=40, **sizes):
        super().__init__(len(layers), **sizes)
        self.embed(self.width**-0.5)
        sliding, full = head_sizes
        self.set(
            {"attention.head_count": 2, "attention.head_count_kv": 1}
            | {"attention.key_length": full, "attention.value_length": full}
            | {"attention.key_length_swa": sliding, "attention.value_length_swa": sliding}
            | {"rope.dimension_count": full, "rope.dimension_count_swa": sliding}
            | {"attention.sliding_window_pattern": [letter == "s" for letter in layers]}
            | {"attention.sliding_window": window, "attention.shared_kv_layers": shared}
            | {"embedding_length_per_layer_input": self.hidden, "final_logit_softcapping": 2.0}
        )
        self.matrix("per_layer_token_embd", SMALL.vocab_size, len(layers) * self.hidden)
        self.matrix("per_layer_model_proj", len(layers) * self.hidden, self.width)
        self.norms("", "per_layer_proj_norm", size=self.hidden)
        for index, letter in enumerate(layers):
            block, size = f"blk.{index}.", sliding if letter == "s" else full
            parts = "q" if index >= len(layers) - shared else "qkv" if letter == "s" else "qk"
            self.attention(block, 2, 1, size, parts=parts)
            self.values(f"{block}attn_q_norm.weight", size, size**-0.5, 0.01)  # The scores' scale.
            if "k" in parts:
                self.norms(block, "attn_k_norm", size=size)
            self.norms(block, "attn_norm", "ffn_norm", "pre_ffw_norm_2")
            self.norms(block, "post_ffw_norm_1", "post_ffw_norm_2")
            for name in ("post_attention_norm", "post_ffw_norm", "post_norm"):
                self.values(f"{block}{name}.weight", self.width, 0.4, 0.05)
            self.mlp(block)
            self.moe(block)
            self.values(f"{block}ffn_gate_inp.scale", self.width, self.width**0.5, 0.1)
            self.values(f"{block}ffn_down_exps.scale", self.experts, 1, 0.3)
            self.matrix(f"{block}inp_gate", self.hidden, self.width, spread=0.3)
            self.matrix(f"{block}proj", self.width, self.hidden)
            self.values(f"{block}layer_output_scale.weight", 1, 0.9, 0.02)


class TinyGptOss(_TinyFamily):
    """Its first layer has a window, and so does every second. Some values reach the clamp."""

    architecture = "gpt-oss"

    def __init__(self, layers=2, *, head_size=32, window=40, **sizes):
        super().__init__(layers, **sizes)
        self.embed()
        self.set(
            {"attention.head_count": 4, "attention.head_count_kv": 2}
            | {"attention.key_length": head_size, "attention.value_length": head_size}
            | {"attention.sliding_window": window}
        )
        for index in range(layers):
            self.norms(block := f"blk.{index}.", "attn_norm", "post_attention_norm")
            self.attention(block, 4, 2, head_size, bias=True)
            self.values(f"{block}attn_sinks.weight", 4, 2, 2)
            self.moe(block, spread=4.0, bias=True)
            self.values(f"{block}ffn_gate_inp.bias", self.experts, 0, 0.05)


class TinyDeepSeek(_TinyFamily):
    """Latent attention. Its experts are in three groups, and a sigmoid weighs them."""

    architecture = "deepseek2"

    def __init__(self, layers=2, *, heads=3, latent=64, rotated=32, plain=32, value=32, **sizes):
        super().__init__(layers, **sizes)
        self.embed()
        self.set(
            {"attention.head_count": heads, "rope.dimension_count": rotated}
            | {"attention.kv_lora_rank": latent, "attention.q_lora_rank": self.hidden}
            | {"expert_group_count": 3, "expert_group_used_count": 2, "expert_shared_count": 1}
            | {"expert_weights_norm": True, "expert_weights_scale": 1.5}
        )
        for index in range(layers):
            self.norms(block := f"blk.{index}.", "attn_norm", "ffn_norm")
            self.matrix(f"{block}attn_q_a", self.hidden, self.width)
            self.norms(block, "attn_q_a_norm", size=self.hidden)
            self.matrix(f"{block}attn_q_b", heads * (plain + rotated), self.hidden)
            self.matrix(f"{block}attn_kv_a_mqa", latent + rotated, self.width)
            self.norms(block, "attn_kv_a_norm", size=latent)
            self.matrix(
                f"{block}attn_k_b", latent, plain, stack=(heads,), spread=(plain / latent) ** 0.5
            )
            self.matrix(f"{block}attn_v_b", value, latent, stack=(heads,))
            self.matrix(f"{block}attn_output", self.width, heads * value)
            self.moe(block)
            self.mlp(block, "_shexp")
            self.values(f"{block}exp_probs_b.bias", self.experts, 0, 0.02)


class TinyNemotron(_TinyFamily):
    """Each letter is a layer of one block: Mamba, attention, or latent experts without gates."""

    architecture = "nemotron_h_moe"

    def __init__(self, layers="meae", *, key_size=32, value_size=32, groups=2, **sizes):
        super().__init__(len(layers), **sizes)
        self.embed()
        heads, latent = 4, 64
        inner = heads * value_size
        channels = 2 * groups * key_size + inner
        self.set(
            {"attention.head_count": 2, "attention.key_length": 32, "attention.value_length": 32}
            | {"attention.head_count_kv": [int(letter == "a") for letter in layers]}
            | {"feed_forward_length": [self.hidden * (letter == "e") for letter in layers]}
            | {"ssm.conv_kernel": 4, "ssm.state_size": key_size, "ssm.inner_size": inner}
            | {"ssm.group_count": groups, "ssm.time_step_rank": heads}
            | {"expert_shared_feed_forward_length": self.hidden, "moe_latent_size": latent}
        )
        if "e" not in layers:
            self.drop("expert")
            self.drop("latent")
        for index, letter in enumerate(layers):
            self.norms(block := f"blk.{index}.", "attn_norm")
            if letter == "a":
                self.attention(block, 2, 1, 32)
            elif letter == "e":
                self.latent_experts(block, latent)
            else:
                self.matrix(f"{block}ssm_in", inner + channels + heads, self.width)
                self.matrix(f"{block}ssm_out", self.width, inner)
                self.values(f"{block}ssm_conv1d.weight", (channels, 4), 0, 0.5)
                self.values(f"{block}ssm_conv1d.bias", channels)
                self.values(f"{block}ssm_dt.bias", heads)
                self.values(f"{block}ssm_a", (heads, 1), -0.05, 0.01)
                self.values(f"{block}ssm_d", (heads, 1), 1, 0.5)
                self.values(f"{block}ssm_norm.weight", (groups, inner // groups), 1, 0.1)

    def latent_experts(self, block, latent):
        self.tensors[f"{block}ffn_gate_inp.weight"] = Tensor.of(np.eye(self.experts, self.width))
        self.values(f"{block}exp_probs_b.bias", self.experts, 0, 0.02)
        self.matrix(f"{block}ffn_latent_down", latent, self.width)
        self.matrix(f"{block}ffn_latent_up", self.width, latent, spread=0.5)
        self.matrix(f"{block}ffn_up_exps", self.hidden, latent, stack=(self.experts,))
        self.matrix(f"{block}ffn_down_exps", latent, self.hidden, stack=(self.experts,))
        self.matrix(f"{block}ffn_up_shexp", self.hidden, self.width)
        self.matrix(f"{block}ffn_down_shexp", self.width, self.hidden, spread=0.5)


class TinyLfm(_TinyFamily):
    """Each letter is a layer: a convolution, or gated attention that is sliding or full."""

    architecture = "lfm3"

    def __init__(self, layers="csf", *, taps=7, **sizes):
        super().__init__(len(layers), **sizes)
        self.embed()
        self.drop("expert")
        self.set(
            {"attention.head_count": 2, "attention.key_length": 32, "attention.value_length": 32}
            | {"attention.head_count_kv": [int(letter != "c") for letter in layers]}
            | {"attention.sliding_window_pattern": [letter == "s" for letter in layers]}
            | {"attention.sliding_window": 40, "shortconv.l_cache": taps}
        )
        if not layers.strip("c"):
            self.drop("window")
        for index, letter in enumerate(layers):
            self.norms(block := f"blk.{index}.", "attn_norm", "ffn_norm")
            self.norms(block, "post_attention_norm", "post_ffw_norm")
            self.mlp(block)
            if letter == "c":
                self.matrix(f"{block}shortconv.in_proj", 3 * self.width, self.width)
                self.matrix(f"{block}shortconv.out_proj", self.width, self.width)
                self.values(f"{block}shortconv.conv.weight", (self.width, taps), 0, 0.5)
                continue
            self.attention(block, 2, 1, 32)
            self.norms(block, "attn_q_norm", "attn_k_norm", size=32)
            self.matrix(f"{block}attn_gate", 2, self.width)


TINY_FAMILIES = [TinyQwen35, TinyGemma4, TinyGptOss, TinyDeepSeek, TinyNemotron, TinyLfm]
