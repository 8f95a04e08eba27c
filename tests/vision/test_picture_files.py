"""Pictures as people have them: their files, the ways to name one, and the limits."""

import base64
import http.server
import io
import struct
import sys
import threading
import urllib.parse
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, features

from support.pictures import encoded, noise, words
from surefoot.errors import PictureError, UnsupportedFeatureError
from surefoot.vision import limits, sources
from surefoot.vision.pictures import inline_picture, opened_picture

NOISE = noise(12, 8)
PNG = encoded(NOISE)
BASE64 = base64.b64encode(PNG).decode()
ORIENTATION = 0x0112


def seen(source, size=None):
    opened = inline_picture(source).open()
    return np.array(opened.resized(size or opened.size, "BICUBIC"))


def assert_seen_as(source, expected, within=0):
    pixels, expected = seen(source), np.array(expected.convert("RGB"))
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).max() <= within


def turned(picture, orientation, format="JPEG"):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return encoded(picture, format, exif=exif)


def png_claiming(width, height):
    """A whole header, and too few pixels."""
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "WEBP"])
def test_formats_without_loss(format):
    assert_seen_as(encoded(NOISE, format, lossless=True), NOISE)


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "GIF", "AVIF"])
def test_formats_with_loss(format):
    if format == "AVIF" and "avif" not in features.get_supported_modules():
        pytest.skip("This Pillow has no AVIF")
    picture = words("Hi", 64, 32)
    assert_seen_as(encoded(picture, format, quality=95), picture, within=24)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_as_a_viewer_turns_it(format, orientation):
    data = turned(NOISE, orientation, format)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert upright.size == ((8, 12) if orientation > 4 else (12, 8))
    assert_seen_as(data, upright)
    assert_seen_as(Image.open(io.BytesIO(data)), upright)
    assert_seen_as(upright, upright)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_photo_with_damaged_exif_is_shown_as_it_is_stored():
    for exif in (b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\0\0"):
        assert seen(encoded(NOISE, "JPEG", exif=exif)).shape == (8, 12, 3)
    assert seen(turned(NOISE, 9)).shape == (8, 12, 3)


@pytest.mark.parametrize(
    ("mode", "format"), [("1", "PNG"), ("L", "JPEG"), ("P", "PNG"), ("P", "GIF"), ("CMYK", "TIFF")]
)
def test_grey_palette_and_cmyk(mode, format):
    picture = NOISE.convert(mode)
    data = encoded(picture, format, quality=100) if format == "JPEG" else encoded(picture, format)
    assert_seen_as(data, picture, within=2 * (format == "JPEG"))
    assert_seen_as(picture, picture)


def test_a_cmyk_jpeg_is_not_inverted():
    red = Image.new("RGB", (8, 8), (200, 30, 30))
    assert_seen_as(encoded(red.convert("CMYK"), "JPEG"), red, within=3)


@pytest.mark.parametrize(
    ("kind", "top", "format"),
    [("<u2", 65535, "PNG"), (">u2", 65535, "TIFF"), ("<i4", 65535, "TIFF"), ("<f4", 1, "TIFF")],
)
def test_more_than_8_bits_are_scaled_and_not_clipped(kind, top, format):
    grey = np.arange(256).reshape(16, 16)
    picture = Image.fromarray((grey * (top / 255)).astype(kind))
    for source in (picture, encoded(picture, format)):
        assert_seen_as(source, Image.fromarray(grey.astype("u1")))


@pytest.mark.parametrize(("mode", "format"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP")])
@pytest.mark.parametrize(("ink", "background"), [(0, 255), (255, 0)])
def test_what_is_drawn_on_transparency_stays_visible(mode, format, ink, background):
    """The hidden pixels have the ink's colour, so dropping the opacity would leave a blank."""
    opacity = ImageOps.invert(words("Hi", 64, 32).convert("L"))
    picture = Image.new("RGBA", opacity.size, (ink,) * 3)
    picture.putalpha(opacity)
    under = Image.new("RGBA", opacity.size, (background,) * 3)
    data = encoded(picture.convert(mode), format, lossless=True)
    assert_seen_as(data, Image.alpha_composite(under, picture), within=1)


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_a_palette_with_a_transparent_colour(format):
    picture = Image.frombytes("P", (2, 1), bytes([0, 1]))
    picture.putpalette([0, 0, 0, 200, 0, 0])
    assert seen(encoded(picture, format, transparency=0)).tolist() == [[[255] * 3, [200, 0, 0]]]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_an_animation_gives_its_first_frame(format):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    data = encoded(first, format, save_all=True, append_images=[second], lossless=True)
    assert_seen_as(data, first)


@pytest.mark.full
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_48_megapixel_photo_is_never_decoded_whole(orientation, monkeypatch):
    small = words("Photo", 800, 600)
    data = turned(small.resize((8000, 6000)), orientation)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(turned(small, orientation))))
    sizes, new = [], Image.core.new
    monkeypatch.setattr(Image.core, "new", lambda mode, size: sizes.append(size) or new(mode, size))
    pixels = seen(data, expected.size)
    assert max(sizes) == (2000, 1500)
    assert np.abs(pixels.astype(int) - np.array(expected)).mean() < 1


@pytest.mark.full
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_image_is_neither_copied_nor_changed(orientation):
    data = turned(words("Photo", 400, 300).resize((4000, 3000)), orientation)
    picture = inline_picture(image := Image.open(io.BytesIO(data)))
    assert picture.decoded.image is image
    size = (300, 400) if orientation > 1 else (400, 300)
    assert np.abs(seen(picture, size).astype(int) - seen(data, size)).mean() < 1
    assert image.size == Image.open(io.BytesIO(data)).size
    before = picture.digest
    image.putpixel((image.width - 1, image.height - 1), (1, 2, 3))
    assert inline_picture(image).digest != before


def test_an_image_is_copied_as_it_is_given():
    image = NOISE.copy()
    picture = inline_picture(image)
    image.paste("red", (0, 0, 4, 4))
    assert_seen_as(picture, NOISE)
    assert picture.digest != inline_picture(image).digest


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"Hello", "no format that is known: give a JPEG, PNG"),
        (PNG[:20], "damaged or cut off"),
        (PNG[:-60], "damaged or cut off"),
        (encoded(noise(), "JPEG")[:-200], "damaged or cut off"),
        (encoded(noise(), "WEBP")[:-200], "damaged or cut off"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1", "a HEIC photo"),
        (b"%PDF-1.7", "a PDF document"),
        (b"<svg xmlns='http://www.w3.org/2000/svg'/>", "an SVG drawing"),
        (b"<!DOCTYPE html><title>Not found</title>", "a web page"),
        (encoded(NOISE, "EPS"), "PostScript"),  # Pillow would start Ghostscript.
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(data, cause):
    with pytest.raises(PictureError, match=cause):
        seen(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP"])
def test_any_damage_gives_pixels_or_a_picture_error(format):
    whole, rng, refused = encoded(NOISE, format), np.random.default_rng(0), 0
    for _ in range(60):
        data = bytearray(whole)
        data[rng.integers(min(len(data), 200))] ^= 1 << rng.integers(8)
        try:
            assert seen(data[: rng.choice([len(data), 40])], (4, 4)).shape == (4, 4, 3)
        except PictureError:
            refused += 1
    assert refused


@pytest.mark.parametrize("size", [(9000, 9000), (70_000, 1), (2**31 - 1, 2**31 - 1)])
def test_too_many_pixels_are_refused_from_the_header(size):
    with pytest.raises(PictureError, match=f"{size[0]:,} by {size[1]:,} pixels, but the limit"):
        inline_picture(png_claiming(*size)).open()


def test_an_image_without_pixels_is_refused():
    with pytest.raises(PictureError, match="empty"):
        inline_picture(Image.new("RGB", (0, 5)))


def test_a_missing_pillow_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(UnsupportedFeatureError, match=r"extra \[vision\]"):
        seen(PNG)


INLINE = {
    "bytes": PNG,
    "view": memoryview(PNG),
    "base64": BASE64,
    "lines": base64.encodebytes(PNG).decode(),
    "url-safe": base64.urlsafe_b64encode(PNG).decode().rstrip("="),
    "data": f"data:image/png;base64,{BASE64}",
    "wrong type": f"DATA:image/jpeg;charset=utf-8;base64,{BASE64}",
    "escaped": f"data:image/png;base64,{urllib.parse.quote(BASE64, safe='')}",
    "percent": f"data:image/png,{urllib.parse.quote(PNG)}",
}


@pytest.mark.parametrize("form", INLINE)
def test_inline_forms(form):
    assert inline_picture(INLINE[form]).data == opened_picture(INLINE[form]).data == PNG


@pytest.mark.parametrize(
    ("source", "cause"),
    [(f"data:image/png;base64,{BASE64}!", "base64 is damaged"), ("A" * 9000, "not a picture in")],
    ids=["damaged", "unknown"],
)
def test_an_error_does_not_repeat_the_data(source, cause):
    with pytest.raises(PictureError, match=cause) as raised:
        inline_picture(source)
    assert len(str(raised.value)) < 250


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "a picture.png").write_bytes(PNG)
    return path


@pytest.fixture(scope="module")
def site():
    """Its URL, and the paths that were asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(path := self.path.partition("?")[0])
            is_known = self.headers["Authorization"] == "Basic dXNlcjpzZWNyZXQ="  # user:secret
            statuses = {"/moved": 302, "/missing": 404, "/private": 200 if is_known else 401}
            self.send_response(statuses.get(path, 200))
            self.send_header("Location", "/a%20picture.png")
            if path != "/unstated":
                self.send_header("Content-Length", str(len(PNG) + (path == "/cut")))
            self.end_headers()
            self.wfile.write(PNG)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_paths_and_urls_are_opened(file, site, monkeypatch):
    monkeypatch.chdir(file.parent)
    monkeypatch.setenv("HOME", str(file.parent))
    paths = [file, str(file), file.name, f"~/{file.name}", file.as_uri(), f"file://{file.name}"]
    urls = [f"{site[0]}/{path}" for path in (file.name, "moved", "unstated")]
    urls.append(site[0].replace("//", "//user:secret@") + "/private")
    assert {opened_picture(source).data for source in paths + urls} == {PNG}


def test_inline_data_is_all_that_a_client_can_send(file, site):
    url, asked = site
    for source in (file, str(file), file.as_uri(), f"{url}/never"):
        with pytest.raises(PictureError, match="no URL or path is opened here"):
            inline_picture(source)
    assert "/never" not in asked


def test_a_source_that_fails_is_named_without_its_secrets(file, site):
    causes = {
        str(file.with_name("other.png")): r"other\.png': No such file",
        str(file.parent): "Cannot read the picture",
        f"{site[0]}/missing?key=secret": "/missing': HTTP Error 404",
        site[0].replace("//", "//other:secret@") + "/private": "HTTP Error 401",
        f"{site[0]}/cut": "cut off",
        "s3://user:secret@bucket/a.png": "must be data:, file:, http: or https:",
        7: "not int",
    }
    for source, cause in causes.items():
        with pytest.raises(PictureError, match=cause) as raised:
            opened_picture(source)
        assert "secret" not in str(raised.value).replace(file.parent.name, "")


def test_too_many_bytes_are_refused_from_any_source(file, site, monkeypatch):
    for module in (limits, sources):
        monkeypatch.setattr(module, "MAX_BYTES", len(PNG) - 1)
    for source in (*INLINE.values(), file, f"{site[0]}/a", f"{site[0]}/unstated"):
        with pytest.raises(PictureError, match="larger than the limit"):
            opened_picture(source)
