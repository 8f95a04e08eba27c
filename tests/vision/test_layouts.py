"""How many tokens a picture becomes, and what is remembered of it."""

import pytest
from PIL import Image
from published_towers import TOWERS, layout_of, tiles_of

from support.pictures import encoded, noise
from support.sizes import some_quick
from surefoot.errors import (
    ContextOverflowError,
    PictureError,
    UnsupportedFeatureError,
    UnsupportedModelError,
)
from surefoot.vision import decoding, layouts
from surefoot.vision.pictures import Picture, inline_picture

FREE = ["qwen3", "gemma4", "mistral3"]


def count_of(layout, size):
    return sum(tile.rows * tile.columns for tile in tiles_of(layout, Image.new("RGB", size)))


@pytest.fixture
def decoded(monkeypatch):
    """The size of each picture that has been decoded."""
    sizes, resized = [], decoding.Source.resized

    def recording(source, *arguments):
        sizes.append(source.size)
        return resized(source, *arguments)

    monkeypatch.setattr(decoding.Source, "resized", recording)
    return sizes


@pytest.mark.parametrize("name", some_quick(TOWERS, FREE))
@pytest.mark.parametrize("size", [(1, 1), (5000, 1), (1, 5000), (65_535, 2)])
def test_a_dot_and_a_strip_become_whole_cells(name, size):
    cell, colour = TOWERS[name][1], (200, 30, 30)
    tiles = tiles_of(layout_of(name), Image.new("RGB", size, colour))
    assert 0 < sum(tile.rows * tile.columns for tile in tiles) <= 4096
    for tile in tiles:
        assert tile.pixels.shape == (tile.rows * cell, tile.columns * cell, 3)
        assert name == "llava" or (tile.pixels == colour).all()  # That one is nearly all padding.


@pytest.mark.parametrize("name", FREE)
@pytest.mark.parametrize("size", [(900, 600), (3000, 4)])
def test_image_max_tokens(name, size):
    assert 48 < count_of(layout_of(name, max_tokens=64), size) <= 64


@pytest.mark.parametrize("name", FREE)
def test_image_min_tokens(name):
    assert 400 <= count_of(layout_of(name, min_tokens=400), (90, 60)) < 450
    assert 360 < count_of(layout_of(name, min_tokens=400, max_tokens=400), (90, 60)) <= 400


@pytest.mark.parametrize(("most", "tiles"), [(1, 1), (319, 1), (320, 5), (700, 10)])
def test_a_budget_takes_tiles_away(most, tiles):
    assert count_of(layout_of("smolvlm", max_tokens=most), (50, 50)) == 64 * tiles


@pytest.mark.parametrize("name", [*FREE, "smolvlm"])
def test_a_picture_leaves_room_in_a_small_context(name):
    assert count_of(layout_of(name, context_length=256), (900, 600)) <= 192


def test_a_two_way_picture_fits_the_longest_span():
    assert 90 < count_of(layout_of("gemma4", longest_span=100, max_tokens=1120), (90, 60)) <= 100


def test_a_projector_may_state_its_bounds():
    metadata = {
        f"clip.vision.image_{end}_pixels": n * 32**2 for end, n in [("min", 64), ("max", 81)]
    }
    layout = layout_of("qwen3", metadata=metadata)
    assert [count_of(layout, (side, side)) for side in (32, 512)] == [64, 81]


def test_what_has_no_layout_is_refused():
    with pytest.raises(UnsupportedModelError, match=r"LLaVA 1\.6"):
        layout_of("llava", metadata={"clip.vision.image_grid_pinpoints": [336, 672]})
    with pytest.raises(UnsupportedFeatureError, match=r"lacks <\|vision_start\|>"):
        layout_of("qwen3", type("Tokenizer", (), {"special_tokens": {}}))


def test_a_follow_up_decodes_nothing_again(decoded):
    layout, first, second = layout_of("qwen3"), encoded(noise(96, 96)), encoded(noise(64, 128))
    [before] = layout.pieces([Picture(first)])
    after = layout.pieces([Picture(first), Picture(second), Picture(second)])
    assert after[0] is before
    assert decoded == [(96, 96), (64, 128)]


def test_the_oldest_are_forgotten(decoded, monkeypatch):
    monkeypatch.setattr(layouts, "_REMEMBERED_BYTES", 2 * 3 * 96 * 96)
    layout = layout_of("qwen3")
    a, b, c = (inline_picture(noise(96, 96, seed)) for seed in range(3))
    counts = [layout.pieces([each]) and len(decoded) for each in (a, b, a, c, a, b)]
    assert counts == [1, 2, 2, 3, 3, 4]


def test_ids_follow_the_pixels_and_the_tower():
    def ids(name, source):
        return tiles_of(layout_of(name), source)[0].ids

    picture, changed = noise(96, 96), noise(96, 96)
    changed.putpixel((95, 95), (1, 2, 3))
    assert ids("qwen3", encoded(picture)) == ids("qwen3", encoded(picture, "BMP"))
    assert not {*ids("qwen3", picture)} & {*ids("qwen3", changed), *ids("qwen2.5", picture)}


def test_pictures_that_cannot_all_fit_are_not_decoded(decoded):
    pictures = [Picture(encoded(noise(seed=seed))) for seed in range(3)]
    with pytest.raises(ContextOverflowError, match=r"768 for pictures alone.*image_max_tokens"):
        layout_of("gemma3", context_length=512).pieces(pictures)
    assert not decoded


def test_an_error_says_which_picture_is_damaged():
    whole = encoded(noise())
    with pytest.raises(PictureError, match=r"Picture 2 \(b\.png\): The picture is damaged"):
        layout_of("qwen3").pieces([Picture(whole), Picture(whole[:-99], name="b.png")])
