"""Pictures that tests draw, so that none is committed."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def noise(width: int = 48, height: int = 32, seed: int = 0) -> Image.Image:
    """No two pixels are related, so a patch that is misplaced, or resized another way, shows."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def words(text: str, width: int = 512, height: int = 256) -> Image.Image:
    """Black on white, in the font that comes with Pillow, as large as fits with a margin."""
    picture = Image.new("RGB", (width, height), "white")
    pen = ImageDraw.Draw(picture)
    *_, right, bottom = pen.textbbox((0, 0), text, ImageFont.load_default(100))
    font = ImageFont.load_default(min(80 * width / right, 50 * height / bottom))
    pen.text((width / 2, height / 2), text, "black", font, anchor="mm", align="center")
    return picture


def encoded(picture: Image.Image, format: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def base64_of(picture: Image.Image, format: str = "PNG") -> str:
    return base64.b64encode(encoded(picture, format)).decode()


def data_url(picture: Image.Image, format: str = "PNG") -> str:
    return f"data:image/{format.lower()};base64,{base64_of(picture, format)}"


def image_part(picture: Image.Image) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": data_url(picture)}}


def asking(*parts: Image.Image | str, role: str = "user") -> dict[str, Any]:
    """A message of pictures and texts, in OpenAI's shape."""
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else image_part(part)
        for part in parts
    ]
    return {"role": role, "content": content}
