"""A tiny model with a long context and a vocabulary of any size."""

import itertools
import string
from dataclasses import replace

import numpy as np

from support.tiny_gguf import SMALL, Tensor, TinyModel, write_gguf
from surefoot import Llama, LlamaGrammar


def write_with_words(path, count):
    model = TinyModel("F32", replace(SMALL, context_length=65536))
    metadata = model.metadata
    spellings = (itertools.product(string.ascii_uppercase, repeat=n) for n in range(2, 6))
    words = list(map("".join, itertools.islice(itertools.chain(*spellings), count)))
    metadata["tokenizer.ggml.tokens"] += words
    metadata["tokenizer.ggml.token_type"] += [1] * len(words)
    metadata["tokenizer.ggml.merges"] += [f"{word[:-1]} {word[-1]}" for word in words]
    for name in ("token_embd.weight", "output.weight"):
        rows = SMALL.vocab_size + len(words)
        model.tensors[name] = Tensor.random(np.random.default_rng(0), rows, SMALL.width, "F32", 0.2)
    return write_gguf(path, metadata, model.tensors)


def use_every_token(path):
    """Loads the model, and asks for all that goes through the whole vocabulary."""
    grammar = LlamaGrammar.from_string("root ::= [A-Z]{999}")
    with Llama(path, device="cpu", n_threads=1) as llm:
        llm("Hi", max_tokens=32, top_k=0, logprobs=5, grammar=grammar, seed=1)
