"""What transformers' layers for multi-token prediction guess after a family's prompt."""

import json
import re
import shutil
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file
from transformers.masking_utils import create_causal_mask
from transformers.modeling_layers import MtpLayer

from support import peer
from support.hf_building import random_weight
from support.hf_family import Family

# Of the tokens that the model has evaluated. Some end a page, and some pass the window.
LENGTHS = (1, 20, 62, 64, 149)
GUESSES = 4

_QWEN_NAMES = {
    "fc.": "eh_proj.",
    "pre_fc_norm_embedding.": "enorm.",
    "pre_fc_norm_hidden.": "hnorm.",
    "norm.": "post_norm.",
    "layers.0.": "mtp_block.",
}
_GLM_NAMES = {
    "eh_proj.": "eh_proj.",
    "enorm.": "enorm.",
    "hnorm.": "hnorm.",
    "shared_head.norm.": "post_norm.",
}


@torch.no_grad()
def build(family: Family, destination: Path) -> None:
    destination.mkdir()
    model_class = getattr(transformers, family.model_class)
    model = model_class.from_pretrained(family.folder(), attn_implementation="eager").eval()
    guess = (_gemma if family.architecture == "gemma4" else _own_layer)(model, family, destination)
    tokens = torch.tensor([family.tokens()])
    guesses = {
        length: [(int(row.argmax()), float(row.max())) for row in guess(tokens[:, : length + 1])]
        for length in LENGTHS
    }
    (destination / "guesses.json").write_text(json.dumps(guesses))


def _layer_weights(stored, layers):
    """Under the names of transformers' MtpLayer, whose experts are fused."""
    own = f"model.layers.{layers}."
    names = {f"mtp.{old}": new for old, new in _QWEN_NAMES.items()}
    names |= {own + old: new for old, new in _GLM_NAMES.items()} | {own: "mtp_block."}
    weights = {}
    for name, tensor in stored.items():
        old = next((old for old in names if name.startswith(old)), None)
        if old and not name.endswith(("embed_tokens.weight", "head.weight")):
            weights[names[old] + name.removeprefix(old)] = tensor

    module = "mtp_block.mlp.experts"
    if count := sum(bool(re.fullmatch(rf"{module}\.\d+\.up_proj.*", name)) for name in weights):
        gate, up, down = (
            torch.stack([weights.pop(f"{module}.{i}.{kind}_proj.weight") for i in range(count)])
            for kind in ("gate", "up", "down")
        )
        weights |= {f"{module}.gate_up_proj": torch.cat([gate, up], 1), f"{module}.down_proj": down}
    return weights


def _own_layer(model, family, _):
    """As llama.cpp does, the first token gets a hidden state of zeros."""
    decoder = model.get_decoder()
    config, last = decoder.config, len(decoder.layers) - 1
    layer = MtpLayer(config, type(decoder.layers[last]), type(decoder.norm), last).eval()
    stored = load_file(family.folder() / "model.safetensors")
    layer.load_state_dict(_layer_weights(stored, last + 1))
    has_axes = family.architecture.startswith("qwen35")

    def guess(tokens):
        hidden = decoder(tokens[:, :-1]).last_hidden_state
        hidden = torch.cat([torch.zeros_like(hidden[:, :1]), hidden], 1)
        for _ in range(GUESSES):
            embedded, places = decoder.embed_tokens(tokens), torch.arange(tokens.shape[1])[None]
            rotations = decoder.rotary_emb(
                embedded, places.expand(3, 1, -1) if has_axes else places
            )
            mask = create_causal_mask(config, embedded, None, None)
            result = layer(embedded, hidden, rotations, mask, places, None)[:, -1:]
            yield (logits := model.lm_head(result))
            tokens, hidden = (
                torch.cat([tokens, logits.argmax(-1)], 1),
                torch.cat([hidden, result], 1),
            )

    return guess


def _gemma(model, family, destination):
    """As llama.cpp does, the window counts the token's own position."""
    decoder, assistant = model.get_decoder(), _assistant(family, destination)
    seen = family.config["sliding_window"] - 1

    def guess(tokens):
        outputs = decoder(tokens[:, :-1], use_cache=False, return_shared_kv_states=True)
        hidden, caches = outputs.last_hidden_state[:, -1:], dict(outputs.shared_kv_states)
        caches["sliding_attention"] = [each[:, :, -seen:] for each in caches["sliding_attention"]]
        token, place = tokens[:, -1:], torch.tensor([[tokens.shape[1] - 1]])
        for _ in range(GUESSES):
            joined = torch.cat([decoder.embed_tokens(token), hidden], -1)
            outputs = assistant(inputs_embeds=joined, position_ids=place, shared_kv_states=caches)
            yield outputs.logits
            token, hidden = outputs.logits.argmax(-1), outputs.last_hidden_state

    return guess


def _assistant(family, destination):
    """It is narrower than the model, with fewer heads. llama.cpp's converter writes its file."""
    saved = json.loads((family.folder() / "config.json").read_text())
    text = family.config | {
        "vocab_size": saved.get("text_config", saved)["vocab_size"],
        "hidden_size": 32,
        "num_attention_heads": 2,
        "num_hidden_layers": 3,
        "num_kv_shared_layers": 3,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "use_double_wide_mlp": False,
        "enable_moe_block": False,
        "final_logit_softcapping": None,
    }
    for key in ("num_experts", "top_k_experts", "moe_intermediate_size"):
        text.pop(key, None)
    config = transformers.Gemma4AssistantConfig(
        text_config=transformers.Gemma4TextConfig(**text, attn_implementation="eager"),
        backbone_hidden_size=family.config["hidden_size"],
        use_ordered_embeddings=False,
    )
    torch.manual_seed(0)
    assistant = transformers.Gemma4AssistantForCausalLM(config).eval()
    for name, weight in assistant.state_dict().items():
        gain = 0.25 if name.endswith("q_norm.weight") else 1
        weight.copy_(gain * random_weight(name, weight))
    folder = destination / "assistant"
    assistant.save_pretrained(folder)
    for file in family.folder().glob("token*"):
        shutil.copy(file, folder)
    peer.convert({folder: destination / "assistant.gguf"})
    return assistant
