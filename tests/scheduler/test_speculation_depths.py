"""The parts that find guesses and choose their depth, on made-up texts and times."""

import random

import pytest
from hypothesis import given, strategies

from surefoot.scheduler.speculation.costs import Costs, MeasuredCosts
from surefoot.scheduler.speculation.depths import Bid, choose_depths
from surefoot.scheduler.speculation.lookup import Lookup
from surefoot.scheduler.speculation.ngrams import History, NgramIndex

MACHINES = {
    "memory is the limit": lambda rows: max(1 + 0.02 * rows, 0.16 * rows),
    "experts": lambda rows: 0.4 + 0.6 * rows,
    "arithmetic is the limit": lambda rows: rows,
}


def run_of(rate):
    return Bid([rate**count for count in range(1, 32)])


@given(strategies.lists(strategies.sampled_from([0, 1, 2, 300]), max_size=30), strategies.data())
def test_an_index_finds_the_last_three_tokens_however_it_was_built(tokens, data):
    built = data.draw(strategies.integers(0, len(tokens)))
    index = NgramIndex(tokens[:built])
    for token in tokens[built:]:
        index.append(token)
    length, place = index.find(index.tokens)
    found = [
        size
        for size in (1, 2, 3)
        for end in range(size, len(tokens))
        if tokens[end - size : end] == tokens[-size:]
    ]
    assert min(length, 3) == max(found, default=0)
    assert index.tokens[place - length : place] == tokens[len(tokens) - length :]


def test_a_loop_is_guessed_beyond_the_end_of_the_text():
    tokens, chances = Lookup([1, 2, 3] * 9, ()).guess(7, 0, None)
    assert tokens == [1, 2, 3, 1, 2, 3, 1]
    assert chances == sorted(chances, reverse=True)


def test_guesses_stop_at_an_end_token_and_at_the_end_of_an_earlier_reply():
    assert Lookup([1, 2, 3, 9, 4, 1], {9}).guess(7, 0, None)[0] == [2, 3]
    history = History()
    history.add([1, 2, 3])
    history.add([4, 5])
    assert Lookup([1], ()).guess(7, 0, history.index)[0] == [2, 3]


def test_history_is_bounded_and_keeps_the_latest():
    history = History(100)
    for start in range(0, 900, 30):
        history.add(list(range(start, start + 30)))
        assert len(history.index) <= 100
        assert Lookup([start], ()).guess(2, 0, history.index)[0] == [start + 1, start + 2]
    assert Lookup([5], ()).guess(2, 0, history.index)[0] == []


def speedup(cost, rate):
    """Over plain steps, on a machine whose steps are noisy and grow slower."""
    chance, costs, tokens, spent = random.Random(0), MeasuredCosts(), 0, 0
    for step in range(600):
        # Only some steps have anything to guess from.
        [depth] = choose_depths([run_of(rate)], 1, costs) if chance.random() < 0.5 else [0]
        noise = chance.lognormvariate(0, 0.1) * (3 if chance.random() < 0.02 else 1)
        costs.learn(1, 1 + depth, cost(1 + depth) * noise * (1 + step / 600))
        tokens += 1 + sum(run_of(rate).chances[:depth])
        spent += cost(1 + depth) / cost(1)
    return tokens / spent


@pytest.mark.parametrize("rate", [0.15, 0.5, 0.95])
@pytest.mark.parametrize("cost", MACHINES.values(), ids=MACHINES)
def test_learned_costs_lose_nothing_and_come_near_the_best_depth(cost, rate):
    best = max(
        (2 + sum(run_of(rate).chances[:depth])) / (1 + cost(1 + depth) / cost(1))
        for depth in range(32)
    )
    assert speedup(cost, rate) > max(0.98, 0.85 * best)


def test_what_makes_guesses_dearer_makes_them_fewer():
    def depths(costs, others=(), **changes):
        bids = [run_of(percent / 100)._replace(**changes) for percent in range(20, 100, 5)]
        return sum(choose_depths([bid, *others], 1 + len(others), costs)[0] for bid in bids)

    cpu = MeasuredCosts()
    assert depths(cpu, drafting=1) == 0
    assert 0 < depths(cpu, replayed=1) < depths(cpu)
    assert 0 < depths(cpu, others=[Bid([])]) < depths(cpu)
    assert 0 < depths(Costs(are_rows_cheap=False)) < depths(Costs(are_rows_cheap=True))
