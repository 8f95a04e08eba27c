"""Saved states and cache entries that are wrong inside, under a checksum that is right."""

import dataclasses
import random
import struct

import pytest
from child_process import in_child

from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama, LlamaRAMCache
from surefoot.errors import ContextOverflowError, InvalidArgumentError, UnsupportedModelError
from surefoot.state import container
from surefoot.state.llama_state import entry_of, state_in

TOKENS = list(range(40, 120))
NUMBERS = [0, 1, 2, 63, 64, 79, 81, 299, 300, 513, 2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64 - 1]


def mutated(data, rng):
    """Mostly near the start, where the headers are."""
    at = rng.randrange(min(len(data), rng.choice([64, 64, 2**30])) + 1)
    number = struct.pack("<Q", rng.choice(NUMBERS))[: rng.choice([4, 8])]
    word = at - at % len(number)
    return rng.choice(
        [
            data[:at],
            data + number,
            data[:at] + rng.randbytes(1) + data[at + 1 :],
            data[:word] + number + data[word + len(number) :],
            data[:word] + number + data[word + len(number) :],
        ]
    )


def repacked(data, count, rng, others):
    """One section is changed, or comes from another container."""
    sections = list(map(bytes, container.unpack(data[:4], data, count)))
    index = rng.randrange(count)
    if rng.random() < 0.2:
        sections[index] = container.unpack(data[:4], rng.choice(others), count)[index]
    else:
        sections[index] = mutated(sections[index], rng)
    return container.pack(data[:4], *sections)


def mutated_entry(states, rng):
    state = rng.choice(states)
    if (choice := rng.random()) < 0.1:
        return mutated(entry_of(state), rng)
    if choice < 0.4:
        return repacked(entry_of(state), 4, rng, list(map(entry_of, states)))
    data = repacked(state.llama_state, 3, rng, [each.llama_state for each in states])
    return entry_of(dataclasses.replace(state, llama_state=data))


def try_entries(path, count):
    """Returns how many loaded."""
    rng, states, loaded = random.Random(0), [], 0
    with Llama(path, device="cpu", n_threads=1) as llm:
        for length in (0, 5, len(TOKENS)):
            llm.reset()
            llm.eval(TOKENS[:length])
            states.append(llm.save_state())
        for _ in range(count):
            entry = mutated_entry(states, rng)
            llm.reset()
            llm.eval([1, 2, 3])
            state = None
            try:
                llm.load_state(state := state_in(entry))
            except (InvalidArgumentError, ContextOverflowError, UnsupportedModelError):
                assert llm.eval_tokens == [1, 2, 3]
            else:
                loaded += 1
                assert llm.eval_tokens == state.input_ids.tolist()
                llm.eval([4])
            if state is not None:  # In a cache, it may be passed over but fails no request.
                llm.reset()
                llm.set_cache(cache := LlamaRAMCache())
                cache[TOKENS] = state
                llm([*TOKENS, 5], max_tokens=1)
                llm.set_cache(None)
    return loaded


@pytest.mark.parametrize("count", [100, pytest.param(3000, marks=pytest.mark.full)])
@pytest.mark.parametrize("window", [None, 8])
def test_a_state_loads_or_is_refused_and_changes_nothing(tmp_path, window, count):
    model = TinyModel("F32", SMALL, metadata={"llama.attention.sliding_window": window})
    loaded = in_child(try_entries, model.write(tmp_path / "tiny.gguf"), count)
    assert count / 20 < loaded < count * 0.8
