"""From the same GGUF files and pictures, llama-cpp-python gives our logits."""

import pytest
from seeing_checks import LAST, assert_sees_as_transformers, seen, seen_by_the_peer

from support.hf_vision import VISION_FAMILIES as FAMILIES
from support.pictures import asking, noise
from support.tolerances import PEER_TOLERANCE, distance

pytestmark = pytest.mark.full

# It does not resize as transformers does, so these are sizes that both take as they are.
SIZES = {
    **dict.fromkeys(("qwen35", "qwen35moe", "qwen3vl", "qwen3vlmoe"), (160, 96)),
    **dict.fromkeys(("qwen25vl", "qwen2vl"), (196, 140)),
    **dict.fromkeys(("gemma4", "gemma4-e", "gemma4-unified"), (480, 336)),
    **dict.fromkeys(("smolvlm", "smolvlm2"), (288, 192)),
    **dict.fromkeys(("mistral3", "pixtral"), (168, 112)),
    "gemma3": (224, 224),
    "llava": (70, 70),
}
# What transformers puts before and after a picture, and it does not.
GAPS = {"gemma3": ("\n\n", "\n\n"), "llava": ("", "\n")}
AGREED = [name for name in FAMILIES if name != "llava"]


def conversation(size, before="", after=""):
    return [
        asking(f"Look at this:{before}", noise(*size), f"{after}What does it show?"),
        asking("She counted 12 ships.", role="assistant"),
        asking(f"And this?{before}", noise(*size[::-1], seed=1), f"{after}Why is the sky blue?"),
    ]


def disagreement(name, model, mmproj):
    theirs = seen_by_the_peer(model, mmproj, conversation(SIZES[name], *GAPS.get(name, ())))
    _, ours = seen(model, conversation(SIZES[name]), mmproj=mmproj, **FAMILIES[name].options)
    return distance(ours[-LAST:], theirs)


@pytest.mark.parametrize("name", AGREED)
def test_on_our_files(name, tmp_path):
    assert disagreement(name, *FAMILIES[name].files(tmp_path)) < PEER_TOLERANCE


# Its converter loses the embedding of Pixtral's row break, without which it cannot load the file.
@pytest.mark.parametrize("name", [name for name in AGREED if name not in ("mistral3", "pixtral")])
def test_on_its_converters_files(name):
    assert disagreement(name, *FAMILIES[name].peer_files()) < PEER_TOLERANCE


def test_it_departs_from_transformers_for_llava(tmp_path):
    """It puts CLIP's class embedding after the patches, and so moves each by one position."""
    model, mmproj = FAMILIES["llava"].files(tmp_path)
    assert_sees_as_transformers(FAMILIES["llava"], model, mmproj=mmproj)
    assert disagreement("llava", model, mmproj) > 10 * PEER_TOLERANCE
