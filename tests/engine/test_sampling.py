"""The engine's sampler against the textbook definitions, written in numpy."""

from dataclasses import replace

import numpy as np
import pytest

from support.numpy_llama import log_softmax
from surefoot.errors import InvalidArgumentError, NumericError
from surefoot.native import abi
from surefoot.native.sampling import Sampler, Sampling, sample_candidates

PLAIN = Sampling(seed=1, temperature=1, top_k=0, top_p=1, min_p=0)
LOGITS = np.random.default_rng(3).uniform(-1.5, 2, 24).astype(np.float32)
RECENT = [int(LOGITS.argmax())] * 3 + [int(LOGITS.argmin()), 5, 5, 11]
DRAWS = 12_000


def expected_distribution(logits, settings, recent=()):
    logits = logits.astype(float)
    for token, count in zip(*np.unique(np.array(recent, int), return_counts=True), strict=True):
        logits[token] *= settings.repeat_penalty ** (-1 if logits[token] > 0 else 1)
        logits[token] -= count * settings.frequency_penalty + settings.presence_penalty

    def shares(tokens):
        return np.exp(log_softmax(logits[tokens]))

    def nucleus(tokens, share):
        return tokens[: np.searchsorted(shares(tokens).cumsum(), share) + 1]

    kept = np.argsort(-logits, kind="stable")[: settings.top_k if settings.top_k > 0 else None]
    surprise = -np.log(shares(kept))
    kept = nucleus(kept[np.argsort(abs(surprise - shares(kept) @ surprise))], settings.typical_p)
    kept = nucleus(kept[np.argsort(-logits[kept])], settings.top_p)
    kept = kept[shares(kept) >= settings.min_p * shares(kept).max()]
    distribution = np.zeros(len(logits))
    distribution[kept] = np.exp(log_softmax(logits[kept] / settings.temperature))
    return distribution


def draws(logits, settings, count, recent=()):
    sampler = Sampler(settings)
    return [sampler.sample(logits, recent, index) for index in range(count)]


def assert_drawn_from(tokens, distribution):
    counts = np.bincount(tokens, minlength=len(distribution))
    expected = len(tokens) * distribution
    assert np.flatnonzero(counts).tolist() == np.flatnonzero(expected).tolist()
    # Chance alone passes four and a half standard deviations once in 150,000 counts.
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected * (1 - distribution))).all()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"temperature": 0.7},
        {"temperature": 3},
        {"top_k": 5},
        {"top_k": 1},
        {"top_k": 10**12},
        {"top_k": -1},
        {"top_p": 0.6},
        {"top_p": 0},
        {"min_p": 0.3},
        {"min_p": 1},
        {"typical_p": 0.5},
        {"repeat_penalty": 1.8},
        {"frequency_penalty": 0.5},
        {"presence_penalty": -1.0},
        # Filters see the logits before the temperature, and each sees what the last one left.
        {"top_p": 0.6, "temperature": 0.2},
        {"min_p": 0.3, "temperature": 4},
        {"top_k": 10, "top_p": 0.6},
        {"top_p": 0.7, "min_p": 0.25},
        {"typical_p": 0.6, "top_p": 0.7},
        {"typical_p": 0.4, "min_p": 0.7},
        {"top_k": 12, "typical_p": 0.6},
        {"top_k": 6, "repeat_penalty": 1.5, "frequency_penalty": 0.2, "presence_penalty": 0.3},
    ],
    ids=str,
)
def test_distribution(changes):
    settings = replace(PLAIN, **changes)
    expected = expected_distribution(LOGITS, settings, RECENT)
    assert_drawn_from(draws(LOGITS, settings, DRAWS, RECENT), expected)


def mirostat_distribution(logits, mode, temperature, mu):
    order = np.argsort(-logits)
    shares = np.exp(log_softmax(logits[order].astype(float) / temperature))
    if mode == 1:
        ranks, ratios = np.diff(np.log(np.arange(1, 101))), -np.diff(np.log(shares[:100]))
        exponent = ranks @ ratios / (ranks @ ranks)
        count = int(
            ((exponent - 1) * 2**mu / (1 - len(logits) ** (1 - exponent))) ** (1 / exponent)
        )
    else:
        count = (-np.log2(shares) <= mu).sum()
    kept = shares[: max(count, 1)]
    return np.bincount(order[: len(kept)], kept / kept.sum(), len(logits))


ZIPF = np.random.default_rng(0).permutation(-1.1 * np.log(np.arange(1, 501))).astype(np.float32)


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize(("temperature", "mu"), [(1, 6), (0.7, 7), (1.5, 6), (1, -3)])
def test_one_step_of_mirostat(mode, temperature, mu):
    expected = mirostat_distribution(ZIPF, mode, temperature, mu)
    sampler = Sampler(Sampling(1, temperature, mirostat_mode=mode, mirostat_tau=3, top_k=1))
    tokens, mus = [], []
    for index in range(4000):
        sampler.mu.value = mu
        tokens.append(sampler.sample(ZIPF, [], index))
        mus.append(sampler.mu.value)
    assert_drawn_from(tokens, expected)
    np.testing.assert_allclose(mus, mu - 0.1 * (-np.log2(expected[tokens]) - 3), atol=1e-5)


@pytest.mark.parametrize("mode", [1, 2])
def test_mirostat_steers_the_variety(mode):
    settings = [replace(PLAIN, mirostat_mode=mode, mirostat_tau=tau) for tau in (1, 3, 5)]
    low, middle, high = (len(set(draws(ZIPF, each, 1000)[200:])) for each in settings)
    assert 1 < 2 * low < middle < high / 2


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("tau", [-3e38, 0, 3e38])
@pytest.mark.parametrize("logits", [[0], [0, -np.inf], [1, 1, -np.inf], [3e38, -3e38, -np.inf]])
def test_mirostat_at_the_extremes(mode, tau, logits):
    settings = replace(PLAIN, mirostat_mode=mode, mirostat_tau=tau, mirostat_eta=3e38)
    assert {logits[token] for token in draws(np.float32(logits), settings, 20)} == {max(logits)}


@pytest.mark.parametrize("order", ["shuffled", "rising", "falling"])
def test_top_k_of_a_large_vocabulary(order):
    logits = np.random.default_rng(0).standard_normal(5003).astype(np.float32)
    logits = {"shuffled": logits, "rising": np.sort(logits), "falling": -np.sort(logits)}[order]
    settings = replace(PLAIN, top_k=40)
    assert_drawn_from(draws(logits, settings, 3000), expected_distribution(logits, settings))


def vocabulary(shape):
    """Too large to be sorted whole."""
    logits = np.random.default_rng(1).standard_normal(20_011)
    if shape == "peaked":
        logits = 3 * logits + 16 * (np.arange(len(logits)) % 5000 == 7)
    elif shape == "flat":
        logits *= 0.02
    elif shape == "partly banned":
        logits[::3], logits[1::30] = -np.inf, -1e9
    return logits.astype(np.float32)


def splitmix64(bits):
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits % 2**64 ^ bits % 2**64 >> shift) * factor % 2**64
    return bits ^ bits >> 31


GOLDEN = 0x9E3779B97F4A7C15
# The first draws of PLAIN's seed.
UNIFORM = [splitmix64(splitmix64(1 + GOLDEN) + n * GOLDEN) / 2**64 for n in range(1, 61)]


def assert_drawn_in_order(tokens, logits, distribution):
    order = np.argsort(-logits, kind="stable")
    assert tokens == order[np.searchsorted(distribution[order].cumsum(), UNIFORM)].tolist()


@pytest.mark.parametrize("shape", ["peaked", "flat", "normal", "partly banned"])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"temperature": 0.05},
        {"temperature": 30},
        {"top_p": 0.95, "min_p": 0.05, "temperature": 0.8},
        {"top_p": 0.99, "temperature": 2},
        {"min_p": 0.001},
        {"top_k": 3000, "temperature": 5},
        {"top_k": 3000, "typical_p": 0.7, "top_p": 0.8},
        {"typical_p": 0.9},
        {"typical_p": 0.01, "min_p": 0.5},
        {"typical_p": 0.3, "temperature": 0.1},
    ],
    ids=str,
)
def test_a_large_vocabulary_gives_the_tokens_of_a_sorted_one(shape, changes):
    logits, settings = vocabulary(shape), replace(PLAIN, **changes)
    with np.errstate(all="ignore"):
        allowed = np.flatnonzero(logits > -1e8)
        distribution = np.zeros(len(logits))
        distribution[allowed] = expected_distribution(logits[allowed], settings)
    assert_drawn_in_order(draws(logits, settings, len(UNIFORM)), logits, distribution)


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("mu", [4, 13])
def test_so_does_mirostat(mode, mu):
    logits, tokens = vocabulary("peaked"), []
    sampler = Sampler(Sampling(1, 2, mirostat_mode=mode))
    for index in range(len(UNIFORM)):
        sampler.mu.value = mu
        tokens.append(sampler.sample(logits, [], index))
    assert_drawn_in_order(tokens, logits, mirostat_distribution(logits, mode, 2, mu))


@pytest.mark.parametrize("temperature", [1e-40, 1, 3e38])
@pytest.mark.parametrize("changes", [{}, {"top_p": 0.5}, {"typical_p": 0.5}, {"mirostat_mode": 2}])
def test_a_large_vocabulary_at_the_extremes(temperature, changes):
    logits = np.tile(np.float32([3e38, -3e38, -np.inf]), 1000)
    tokens = draws(logits, replace(PLAIN, temperature=temperature, **changes), 20)
    assert logits[tokens].min() >= (-3.1e38 if temperature > 1 else 2.9e38)
    assert (
        len(set(draws(0 * logits[::3], replace(PLAIN, **changes | {"mirostat_mode": 0}), 20))) > 15
    )


def test_neighbouring_seeds_are_independent():
    tokens = [draws(LOGITS, replace(PLAIN, seed=seed), 1)[0] for seed in range(DRAWS)]
    assert_drawn_from(tokens, expected_distribution(LOGITS, PLAIN))


def test_successive_draws_are_independent():
    tokens = np.array(draws(np.zeros(4, np.float32), PLAIN, DRAWS))
    assert_drawn_from(4 * tokens[::2] + tokens[1::2], np.full(16, 1 / 16))


def test_a_draw_depends_only_on_the_seed_and_the_index():
    forwards = draws(LOGITS, PLAIN, 50)
    sampler = Sampler(PLAIN)
    assert [sampler.sample(LOGITS, [], index) for index in reversed(range(50))] == forwards[::-1]
    for seed in (2, 2**32 + 1):
        assert draws(LOGITS, replace(PLAIN, seed=seed), 50) != forwards


@pytest.mark.parametrize("temperature", [0, -1, 1e-30])
def test_greedy(temperature):
    assert set(draws(LOGITS, replace(PLAIN, temperature=temperature), 20)) == {LOGITS.argmax()}


def test_greedy_takes_the_first_of_equals():
    logits = np.array([0, 3, 1, 3, 3], np.float32)
    assert draws(logits, replace(PLAIN, temperature=0), 1) == [1]


def test_greedy_obeys_penalties_and_leaves_the_logits_alone():
    logits = LOGITS.copy()
    settings = replace(PLAIN, temperature=0, presence_penalty=10)
    assert draws(logits, settings, 1, [int(LOGITS.argmax())]) == [np.argsort(LOGITS)[-2]]
    np.testing.assert_array_equal(logits, LOGITS)


def test_huge_logits_do_not_overflow():
    logits = np.array([3e38, -3e38, 3e38], np.float32)
    assert_drawn_from(draws(logits, PLAIN, 1000), np.array([0.5, 0, 0.5]))


@pytest.mark.parametrize("changes", [{}, {"typical_p": 0.99}, {"repeat_penalty": 2}], ids=str)
def test_minus_infinity_bans_a_token(changes):
    logits = np.array([-np.inf, 0, -np.inf, 0], np.float32)
    tokens = draws(logits, replace(PLAIN, **changes), 1000, [0])
    assert_drawn_from(tokens, np.array([0, 0.5, 0, 0.5]))


def test_every_token_banned():
    with pytest.raises(NumericError, match="every token is banned"):
        draws(np.full(5, -np.inf, np.float32), PLAIN, 1)


@pytest.mark.parametrize("changes", [{}, {"temperature": 0}, {"top_k": 2}], ids=str)
@pytest.mark.parametrize("token", [0, 13, 23])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_logits_are_never_sampled(value, token, changes):
    logits = LOGITS.copy()
    logits[token] = value
    with pytest.raises(NumericError, match=f"non-finite logits: token {token} "):
        draws(logits, replace(PLAIN, **changes), 1)


@pytest.mark.parametrize("token", [-1, len(LOGITS)])
def test_a_recent_token_out_of_range(token):
    with pytest.raises(InvalidArgumentError, match=f"token id {token} is out of range"):
        draws(LOGITS, replace(PLAIN, repeat_penalty=2), 1, [token])


def candidates_of(rows):
    tokens = np.argsort(-rows, kind="stable")[:, :128]
    pairs = zip(np.take_along_axis(rows, tokens, 1).flat, tokens.flat, strict=True)
    return (abi.Candidate * tokens.size)(*pairs)


@pytest.mark.parametrize(
    "changes",
    [
        {"top_k": 40, "top_p": 0.95, "min_p": 0.05},
        {"temperature": 0, "mirostat_mode": 2},
        {"temperature": 0, "presence_penalty": 9},
        {"top_k": 1},
        {"top_k": 128, "temperature": 50},
        {"top_k": 100, "typical_p": 0.5},
        {"top_k": 64, "temperature": 50, "repeat_penalty": 3},
        {"top_k": 64, "frequency_penalty": 0.25, "presence_penalty": 0.5},
    ],
    ids=str,
)
def test_candidates_give_the_token_that_logits_do(changes):
    """Among many ties, and with penalties on as many of the likeliest as are allowed."""
    rows = (np.random.default_rng(0).normal(-4, 2, (200, 3000)) * 4).round().astype("f4") / 4
    recents = [np.argsort(-row, kind="stable")[:64].tolist() for row in rows]
    recents[::2] = [recent[:32] * 2 for recent in recents[::2]]
    samplers = [Sampler(replace(PLAIN, seed=seed, **changes)) for seed in range(len(rows))]
    assert samplers[0].do_candidates_suffice(64)
    asked = [each.draw(recents[at], at) for at, each in enumerate(samplers)]
    expected = [each.sample(rows[at], recents[at], at) for at, each in enumerate(samplers)]
    assert sample_candidates(candidates_of(rows), asked) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"top_k": 0},
        {"top_k": 129},
        {"top_k": 40, "mirostat_mode": 1},
        {"top_k": 65, "repeat_penalty": 1.1},
        {"top_k": 40, "repeat_penalty": 0.9},
        {"temperature": 0, "frequency_penalty": -0.1},
        {"temperature": 0, "presence_penalty": -0.1},
    ],
    ids=str,
)
def test_settings_that_candidates_cannot_serve(changes):
    sampler = Sampler(replace(PLAIN, **changes))
    assert not sampler.do_candidates_suffice(64)
    with pytest.raises(InvalidArgumentError, match="need whole logits"):
        sample_candidates(candidates_of(np.zeros((1, 200))), [sampler.draw(range(64), 0)])
