"""What the page makes of the files that people have. Pillow reads what it sends."""

import numpy as np
import pytest
from page_pictures import COLOURS, opened, plain, quartered, quarters, upload
from page_visits import expect
from PIL import ExifTags, Image, ImageOps

from support.pictures import encoded, noise

pytestmark = pytest.mark.full


def sent(tab, *files):
    tab.attach(*files)
    tab.ask("Look", "Yes")
    return [opened(content) for content in tab.sent_pictures[-1]]


def photo(image, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    return upload("photo.jpg", encoded(image, "JPEG", exif=exif))


def test_a_photo_arrives_upright_and_without_its_exif(seer):
    photos = [photo(quartered(), orientation) for orientation in range(1, 9)]
    for file, image in zip(photos, sent(seer, *photos), strict=True):
        upright = ImageOps.exif_transpose(opened(file["buffer"]))
        assert (image.size, quarters(image)) == (upright.size, quarters(upright))
        assert not image.getexif()


def test_a_large_photo_is_scaled_down_even_if_it_is_sent_at_once(seer):
    seer.draft.fill("Look")
    with seer.saying("Yes"):
        seer.give("Attach pictures", photo(quartered(8000, 6000), 6))
        seer.draft.press("Enter")
        seer.wait_for_end()
    [[content]] = seer.sent_pictures
    assert (opened(content).format, opened(content).size) == ("JPEG", (1773, 2364))
    assert quarters(opened(content)) == ("blue", "red", "yellow", "lime")


def test_scaling_loses_no_thin_line(seer):
    lines = np.full((6000, 8000), 255, np.uint8)
    lines[:, ::40] = 0
    [image] = sent(seer, upload("plan.png", encoded(Image.fromarray(lines))))
    row = np.array(image.convert("L"))[100]
    assert max(part.min() for part in np.array_split(row, 100)) < 230


def test_each_format_arrives_with_its_colours(seer):
    image = quartered()
    frames = {"save_all": True, "append_images": [image.rotate(180)]}
    contents = [
        encoded(image.convert("P")),
        encoded(image, "GIF", **frames),
        encoded(image, "WEBP", **frames),
        encoded(image, "AVIF"),
        encoded(image, "BMP"),
        encoded(image, "JPEG", progressive=True),
        encoded(image.convert("CMYK"), "JPEG"),
    ]
    # Only the content counts.
    images = sent(seer, *(upload("picture.txt", content) for content in contents))
    assert [quarters(each) for each in images] == [COLOURS] * len(contents)


def test_a_screenshot_stays_exact_and_transparency_stays(seer):
    shot, logo = noise(300, 200), noise(900, 900).convert("RGBA")
    logo.paste((0, 0, 0, 0), (0, 0, 100, 100))
    deep = Image.fromarray(np.full((8, 8), 0x8080, np.uint16))
    originals = [shot, logo, deep, Image.new("RGB", (40_000, 1), "red")]
    images = sent(seer, *(upload("a.png", encoded(each)) for each in originals))
    assert images[0].convert("RGB").tobytes() == shot.tobytes()
    assert (images[1].format, images[1].getpixel((50, 50))[3]) == ("WEBP", 0)
    assert images[2].convert("L").getpixel((4, 4)) == 128
    assert images[3].size == (16_000, 1)


def test_each_file_that_is_refused_is_named_with_the_reason(seer):
    jpeg, png = (encoded(noise(300, 300), format) for format in ("JPEG", "PNG"))
    drawing = b'<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'
    cases = {
        "cut.jpg": (jpeg[: len(jpeg) // 2], "is damaged or cut off"),
        "cut.png": (png[: len(png) // 2], "is damaged or cut off"),
        "head.png": (png[:20], "is damaged or cut off"),
        "empty.png": (b"", "is empty"),
        "<b>paper.pdf": (b"%PDF-1.7", "is not a JPEG, PNG"),
        "drawing.png": (drawing, "is not a JPEG, PNG"),
        "drawing.svg": (drawing, "is an SVG drawing"),
        "scan.tif": (encoded(quartered(), "TIFF"), "is a TIFF, which this browser cannot read"),
        "phone.heic": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "is a HEIC, which"),
        "vast.png": (encoded(Image.new("1", (20_000, 20_000))), "has 20,000 by 20,000 pixels"),
    }
    files = [upload(name, content) for name, (content, _) in cases.items()]
    files[6]["mimeType"] = "image/svg+xml"
    seer.give("Attach pictures", *files, plain("red"))
    reasons = [f"{name} {reason}" for name, (_, reason) in cases.items()]
    expect(seer.page.locator(".refusals p")).to_contain_text(reasons)
    expect(seer.attached).to_have_count(1)
    seer.button("Dismiss").click()
    expect(seer.page.locator(".refusals")).to_be_hidden()


def test_a_message_waits_for_its_files_and_stays_if_one_is_refused(seer):
    seer.draft.fill("Look")
    large = photo(quartered(8000, 6000), 1)
    seer.give("Attach pictures", *[large] * 4, upload("empty.png", b""))
    seer.draft.press("Enter")
    expect(seer.page.locator(".refusals")).to_contain_text("empty.png")
    expect(seer.attached).to_have_count(4)
    expect(seer.draft).to_have_value("Look")
    assert seer.bodies("/api/chat") == []


def test_too_many_files_are_counted(seer):
    seer.give("Attach pictures", *[plain("red")] * 35)
    expect(seer.page.locator(".refusals")).to_contain_text("32 pictures, which leaves out 3 files")
    expect(seer.page.locator("#attached li")).to_have_count(32)
