"""Random adapters, made and run by peft."""

import numpy as np
import peft
import torch


@torch.no_grad()
def saved_adapter(base, folder, strength=0.05, **settings):
    """Wraps a transformers model, saves the adapter in `folder`, and returns peft's model."""
    torch.manual_seed(1)
    model = peft.get_peft_model(base, peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += strength * torch.randn(parameter.shape)
    model.save_pretrained(folder)
    return model.eval()


def relative_errors(ours, expected):
    """Of each row."""
    return np.linalg.norm(ours - expected, axis=1) / np.linalg.norm(expected, axis=1)
