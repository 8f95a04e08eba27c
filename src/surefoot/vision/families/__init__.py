"""How each kind of tower wants a picture resized and cut, and which tokens go around it."""

from surefoot.vision.families.base import Family
from surefoot.vision.families.gemma import Gemma3, Gemma4
from surefoot.vision.families.idefics3 import Idefics3
from surefoot.vision.families.llava import Llava
from surefoot.vision.families.pixtral import Pixtral
from surefoot.vision.families.qwen import Qwen

# By `Tower.kind`.
FAMILIES: dict[str, type[Family]] = {
    "gemma3": Gemma3,
    "gemma4uv": Gemma4,
    "gemma4v": Gemma4,
    "idefics3": Idefics3,
    "mlp": Llava,
    "pixtral": Pixtral,
    "qwen2.5vl_merger": Qwen,
    "qwen2vl_merger": Qwen,
    "qwen3vl_merger": Qwen,
}
