"""Tiny random models with a classifier."""

import numpy as np

from support.tiny_gguf import SMALL, Tensor, TinyModel

TEMPLATE = "<|im_start|>Q: {query}\nD: {document}<|im_end|>?"


def with_head(model, labels=1, *, pooler=True):
    rng = np.random.default_rng(1)
    for name, rows in [("cls", SMALL.width)] * pooler + [("cls.output", labels)]:
        model.tensors[f"{name}.weight"] = Tensor.random(rng, rows, SMALL.width, "F16", 0.2)
        model.tensors[f"{name}.bias"] = Tensor.of(rng.standard_normal(rows))
    return model


def tiny_judge(template=TEMPLATE):
    """Laid out as Qwen3-Reranker."""
    model = TinyModel("F32", SMALL, metadata={"tokenizer.chat_template.rerank": template})
    model.metadata = {key.replace("llama.", "qwen3."): each for key, each in model.metadata.items()}
    model.metadata |= {"general.architecture": "qwen3", "qwen3.pooling_type": 4}
    for name in (f"blk.{layer}.attn_{kind}_norm.weight" for layer in (0, 1) for kind in "qk"):
        model.tensors[name] = Tensor.of(np.linspace(0.5, 1.5, SMALL.head_size))
    del with_head(model, 2, pooler=False).tensors["cls.output.bias"]
    model.metadata["qwen3.classifier.output_labels"] = ["yes", "no"]
    return model
