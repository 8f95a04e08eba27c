"""What a GPU's results are held against: the CPU on the same file, and on its decoded weights."""

import copy
from contextlib import closing

import numpy as np

from support.cuda_driver import Driver
from support.decoding import extend, logits_of, open_context, random_tokens
from support.plain_gguf import write_plain
from support.tiny_gguf import Tensor
from surefoot.native.context import Device
from surefoot.native.model_file import ModelFile

# Tensor cores round both factors of a product to 11 bits. Over a tiny model's 15 products, that
# comes to 0.2% of the result.
F16_ERROR = 0.005

# One batch for each kind of matrix kernel: tiles, two groups of a few tokens, and single tokens.
BATCHES = (40, 7, 2, 1, 1)


def on_gpu(path, **settings):
    return open_context(path, device=Device.REQUIRE_GPU, **settings)


def on_cpu(path, **settings):
    return open_context(path, device=Device.CPU, **settings)


def exact_twin(model, path):
    """A context that runs the same weights as F32, and so rounds no activations."""
    twin = copy.copy(model)
    with closing(ModelFile(path)) as file:
        twin.tensors = {tensor.name: Tensor.of(file.decode(tensor)) for tensor in file.tensors()}
    return on_cpu(write_plain(twin, path.with_suffix(".twin")))


def relative_error(actual, exact):
    return float(np.sqrt(np.mean((actual - exact) ** 2) / np.mean(exact**2)))


def assert_close(actual, exact):
    """For float weights. Every row counts, so that a fault in one cannot hide among the rest."""
    assert actual.shape == exact.shape
    assert relative_error(actual, exact) < F16_ERROR
    assert max(map(relative_error, actual, exact)) < 4 * F16_ERROR


def in_batches(context, tokens, sizes=BATCHES):
    sequence = context.create_sequence()
    parts = np.split(tokens, np.cumsum(sizes)[:-1])
    return np.concatenate([extend(context, sequence, part.tolist()) for part in parts])


def assert_no_worse_than_cpu(context, model, path, sizes=BATCHES):
    tokens = random_tokens(sum(sizes))
    exact = logits_of(exact_twin(model, path), tokens)
    cpu, gpu = logits_of(on_cpu(path), tokens), in_batches(context, tokens, sizes)
    assert relative_error(gpu, exact) <= 1.15 * relative_error(cpu, exact) + F16_ERROR
    worst_on_cpu = max(map(relative_error, cpu, exact))
    assert max(map(relative_error, gpu, exact)) <= 2 * worst_on_cpu + 4 * F16_ERROR


def all_free_memory_taken():
    with Driver().free_memory_gauge() as free_memory:
        return Driver().holding(free_memory() - 2**20)


def layers_by_device(llm_or_context):
    placement = llm_or_context.placement
    return {d.device: d.layers for d in (placement() if callable(placement) else placement)}
