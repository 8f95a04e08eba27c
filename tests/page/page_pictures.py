"""Files to attach, and ways to tell which of them arrived."""

import io

from PIL import Image, ImageColor

from support.pictures import encoded

COLOURS = ("red", "lime", "blue", "yellow")


def upload(name, content):
    return {"name": name, "mimeType": "", "buffer": content}


def plain(colour):
    return upload(f"{colour}.png", encoded(Image.new("RGB", (60, 40), colour)))


def quartered(width=120, height=80):
    """COLOURS, in reading order."""
    image = Image.new("RGB", (2, 2))
    image.putdata([ImageColor.getrgb(colour) for colour in COLOURS])
    return image.resize((width, height), Image.Resampling.NEAREST)


def opened(content):
    return Image.open(io.BytesIO(content))


def colour_at(image, x=0.5, y=0.5):
    """One of COLOURS, with room for a lossy format, or else the pixel."""
    pixel = image.convert("RGB").getpixel((int(x * image.width), int(y * image.height)))
    for colour in COLOURS:
        if all(abs(a - b) < 24 for a, b in zip(pixel, ImageColor.getrgb(colour), strict=True)):
            return colour
    return pixel


def quarters(image):
    return tuple(colour_at(image, x, y) for y in (0.25, 0.75) for x in (0.25, 0.75))


def sent_colours(tab):
    return [[colour_at(opened(file)) for file in files] for files in tab.sent_pictures]
