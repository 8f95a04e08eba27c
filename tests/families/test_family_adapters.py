"""On every family's GGUF file, a PEFT folder gives what peft computes."""

import numpy as np
import pytest
import torch
import transformers

from support.hf_families import FAMILIES
from support.peft_adapters import relative_errors, saved_adapter
from surefoot import Llama

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

CASES = FAMILIES | {"gemma2-scale": FAMILIES["gemma2"].varied(query_pre_attn_scalar=12)}
_QUICK = ("llama", "qwen35", "phi3", "gpt2")
# What is refused, or is no part of the language model.
_LEFT_OUT = ("vision", "visual", "audio", "projector", "pooler", "classifier", ".experts.")
_LEFT_OUT += ("kv_b_proj", "mixer.out_proj")  # peft itself refuses the second.
_LEFT_OUT += ("embedding_projection",)
# transformers does not hold these as they are stored.
_UNCHECKED = ("gpt-oss-mxfp4", "nomic-bert-moe")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in _QUICK else pytest.mark.full)
        for name, family in CASES.items()
        if family.gives in ("logits", "states") and name not in _UNCHECKED
    ],
)
@torch.no_grad()
def test_every_matrix(name, tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path))
    family = CASES[name]
    model_class = getattr(transformers, family.model_class)
    base = model_class.from_pretrained(family.folder(), attn_implementation="eager")
    embedding, linear = base.get_input_embeddings(), (torch.nn.Linear, transformers.Conv1D)
    if name == "muse-glimmer":
        embedding = None  # A LoRA on it is refused.
    modules = [
        key
        for key, module in base.named_modules()
        if (isinstance(module, linear) or module is embedding)
        and not any(word in key for word in _LEFT_OUT)
    ]
    model = saved_adapter(base, tmp_path / "lora", target_modules=modules)
    tokens = family.tokens()
    result = model(input_ids=torch.tensor([tokens]))
    is_decoder = family.gives == "logits"
    expected = (result.logits if is_decoder else result.last_hidden_state)[0].numpy()

    options = {"logits_all": True} if is_decoder else {"pooling_type": 0}
    with Llama(family.gguf(tmp_path), device="cpu", lora_path=tmp_path / "lora", **options) as llm:
        if is_decoder:
            llm.eval(tokens)
        ours = np.array(llm.scores[: len(tokens)] if is_decoder else llm.embed([tokens])[0])
    plain = relative_errors(family.expected(), expected)
    # With the adapter, a choice of experts may be close.
    assert np.quantile(relative_errors(ours, expected), 0.75) < 0.005 < 0.1 < np.median(plain)
