"""Bytes to text as they come, against looking at the whole reply at once."""

import itertools

from hypothesis import given, settings, strategies

from surefoot.text.reply import ReplyText

LETTERS = "ab é🦙"
STOPS = strategies.lists(strategies.text(LETTERS, min_size=1, max_size=4), max_size=3)


@strategies.composite
def pieces(draw):
    """A text and a few stray bytes, cut anywhere."""
    parts = strategies.sampled_from([*map(str.encode, LETTERS), b"\xff", b"\xc3"])
    data = b"".join(draw(strategies.lists(parts, max_size=20)))
    cuts = sorted(draw(strategies.lists(strategies.integers(0, len(data)), max_size=20)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def expected_reply(pieces, stops):
    text = b"".join(pieces).decode(errors="ignore")
    found = [text.index(stop) for stop in stops if stop in text]
    return text[: min(found, default=None)], bool(found)


@settings(max_examples=500)
@given(pieces(), STOPS)
def test_chunks_join_to_the_reply(pieces, stops):
    reply = ReplyText(stops)
    for piece in pieces:
        if not reply.stopped:
            reply.push(piece)
    reply.flush()
    assert ("".join(reply.chunks), reply.stopped) == expected_reply(pieces, stops)
    assert all(reply.chunks)


def test_text_is_held_back_no_longer_than_it_must_be():
    reply = ReplyText(["END"])
    released = []
    for piece in [b"a", b"bE", b"N", b"x", b"\xc3", b"\xa9"]:
        reply.push(piece)
        released.append("".join(reply.chunks))
    assert released == ["a", "ab", "ab", "abENx", "abENx", "abENxé"]


HIDDEN = ["<ab>", "<b>"]
_UNITS = strategies.sampled_from([*"ab<", *HIDDEN])


@settings(max_examples=500)
@given(
    strategies.lists(strategies.text("ab<", min_size=1, max_size=3) | _UNITS, max_size=10),
    strategies.lists(strategies.lists(_UNITS, min_size=1, max_size=3).map("".join), max_size=3),
)
def test_a_stop_string_may_spell_whole_hidden_tokens(tokens, stops):
    units = [unit for token in tokens for unit in ([token] if token in HIDDEN else token)]

    def visible(units):
        return "".join(unit for unit in units if unit not in HIDDEN)

    cuts = [visible(units).index(stop) for stop in stops if stop in visible(units)]
    for start, end in itertools.combinations(range(len(units) + 1), 2):
        cuts += [len(visible(units[:start]))] * ("".join(units[start:end]) in stops)

    reply = ReplyText(stops)
    for token in tokens:
        if not reply.stopped:
            reply.push(*([b"", token.encode()] if token in HIDDEN else [token.encode()]))
    reply.flush()
    expected = visible(units)[: min(cuts, default=None)], bool(cuts)
    assert ("".join(reply.chunks), reply.stopped) == expected
