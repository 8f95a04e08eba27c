"""Bytes to text as they come, against looking at the whole reply at once."""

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
