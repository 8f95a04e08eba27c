"""Which of the projectors on a disk a model takes. The names are those that publishers use."""

import pytest

from support.projector_files import lay_out, seeing, text_only, tower
from support.tiny_vision import SeeingModel
from surefoot.errors import ModelError, ModelNotFoundError
from surefoot.store.entry import Entry
from surefoot.store.opening import open_model_file
from surefoot.store.projectors import Blind, can_see, find_projector, projector_of

pytestmark = pytest.mark.usefixtures("own_cache")

NONE, DOUBT = "no projector came with it", "the names do not tell"
M, T = seeing(), tower()
LLAVA = tower("openai/clip-vit-large-patch14-336", "mlp")

# A folder's name, its files, and what each of its models takes.
FOLDERS = {
    "bartowski": (
        "Downloads",
        {"acme_See-4B-it-Q4_K_M.gguf": M, "acme_See-4B-it-IQ2_XXS.gguf": M}
        | {f"mmproj-acme_See-4B-it-{each}.gguf": T for each in ("f32", "bf16", "f16")},
        {
            "acme_See-4B-it-Q4_K_M.gguf": "mmproj-acme_See-4B-it-f16.gguf",
            "acme_See-4B-it-IQ2_XXS.gguf": "mmproj-acme_See-4B-it-f16.gguf",
        },
    ),
    "mradermacher": (
        "Downloads",
        {"See-2B.i1-Q4_K_S.gguf": M, "See-2B.mmproj-Q8_0.gguf": T, "See-2B.mmproj-f32.gguf": T},
        {"See-2B.i1-Q4_K_S.gguf": "See-2B.mmproj-Q8_0.gguf"},
    ),
    "unsloth, with a folder for a format": (
        "See-9B-GGUF",
        {
            "See-9B-UD-Q4_K_XL.gguf": M,
            "BF16/See-9B-BF16.gguf": M,
            "UD-Q8_K_XL/See-9B-UD-Q8_K_XL.gguf": M,
        }
        | {"mmproj-F32.gguf": T, "mmproj-BF16.gguf": T},
        dict.fromkeys(
            [
                "See-9B-UD-Q4_K_XL.gguf",
                "BF16/See-9B-BF16.gguf",
                "UD-Q8_K_XL/See-9B-UD-Q8_K_XL.gguf",
            ],
            "mmproj-BF16.gguf",
        ),
    ),
    "LM Studio": (
        "lmstudio-community/See-4B-it-GGUF",
        {"See-4B-it-Q4_K_M.gguf": M, "mmproj-model-f16.gguf": tower("Hf Export 2")},
        {"See-4B-it-Q4_K_M.gguf": "mmproj-model-f16.gguf"},
    ),
    "LLaVA's first files": (
        "ggml_llava-v1.5-7b",
        {"ggml-model-q4_k.gguf": text_only("LLaMA v2"), "mmproj-model-f16.gguf": LLAVA},
        {"ggml-model-q4_k.gguf": "mmproj-model-f16.gguf"},
    ),
    "llama.cpp's flat cache": (
        "llama.cpp",
        {f"org_{name}-GGUF_{name}-Q4_K_M.gguf": M for name in ("See-4b", "Look-4b")}
        | {f"org_{name}-GGUF_mmproj-model-f16.gguf": T for name in ("See-4b", "Look-4b")},
        {"org_See-4b-GGUF_See-4b-Q4_K_M.gguf": "org_See-4b-GGUF_mmproj-model-f16.gguf"},
    ),
    "two tunings, each with its own": (
        "models",
        {f"See-4B-{name}-Q8_0.gguf": seeing("See 4B") for name in ("Instruct", "Thinking")}
        | {f"mmproj-See-4B-{name}-F16.gguf": tower("See 4B") for name in ("Instruct", "Thinking")},
        {"See-4B-Thinking-Q8_0.gguf": "mmproj-See-4B-Thinking-F16.gguf"},
    ),
    "two tunings, of which one has its own": (
        "models",
        {"See-Instruct.gguf": M, "See-Thinking.gguf": M, "mmproj-See-Instruct-F16.gguf": T},
        {"See-Instruct.gguf": "mmproj-See-Instruct-F16.gguf", "See-Thinking.gguf": NONE},
    ),
    "another tuning's, alone": (
        "models",
        {"See-Thinking.gguf": M, "mmproj-See-Instruct-F16.gguf": T},
        {"See-Thinking.gguf": DOUBT},
    ),
    "that of the model it was tuned from": (
        "models",
        {"See-4b-it-pirate-Q4_0.gguf": M, "mmproj-See-4b-it-F16.gguf": T},
        {"See-4b-it-pirate-Q4_0.gguf": "mmproj-See-4b-it-F16.gguf"},
    ),
    "a browser's names, told apart by the headers": (
        "Downloads",
        {"a.gguf": seeing("See-4B-It"), "b.gguf": seeing("Med See 4b")}
        | {"mmproj-F16.gguf": tower("see_4b_it"), "mmproj-F16 (1).gguf": tower("Med-See-4B")},
        {"a.gguf": "mmproj-F16.gguf", "b.gguf": "mmproj-F16 (1).gguf"},
    ),
    "a browser's names, and nothing else": (
        "Downloads",
        {"See.gguf": M, "mmproj-F16.gguf": T, "mmproj-F16 (1).gguf": tower(seed=1)},
        {"See.gguf": DOUBT},
    ),
    "one without a name, which two models fit": (
        "Downloads",
        {"See.gguf": M, "Look.gguf": M, "mmproj-F16.gguf": T},
        {"See.gguf": DOUBT, "Look.gguf": DOUBT},
    ),
    "told apart by family and width": (
        "Downloads",
        {"See.gguf": M, "Wide.gguf": seeing(width=128), "Gem.gguf": seeing(family="gemma3")}
        | {"mmproj-F16.gguf": tower(width=128), "mmproj-BF16.gguf": tower(family="gemma3")},
        {"See.gguf": NONE, "Wide.gguf": "mmproj-F16.gguf", "Gem.gguf": "mmproj-BF16.gguf"},
    ),
    "a text model beside the one that was tuned from it": (
        "models",
        {"mistral-7b.gguf": text_only(), "llava-mistral-7b.Q4_0.gguf": text_only()}
        | {"llava-mistral-7b-mmproj-f16.gguf": LLAVA},
        {"mistral-7b.gguf": NONE, "llava-mistral-7b.Q4_0.gguf": "llava-mistral-7b-mmproj-f16.gguf"},
    ),
    "a text model beside a stray one": (
        "models",
        {"mistral-7b.gguf": text_only(), "mmproj-model-f16.gguf": LLAVA},
        {"mistral-7b.gguf": DOUBT},
    ),
    "the folder above is another model's": (
        "models",
        {"mine/See-Q4_0.gguf": M, "Look/Look.gguf": M, "mmproj-F16.gguf": T},
        {"mine/See-Q4_0.gguf": NONE, "Look/Look.gguf": NONE},
    ),
    "a download that was cut off": (
        "models",
        {"See-Q4_0.gguf": M, "mmproj-See-F16.gguf": T[:-999]},
        {"See-Q4_0.gguf": "mmproj-See-F16.gguf cannot serve"},
    ),
    "a cut-off download of another name, beside two formats": (
        "models",
        {"See-Q4_0.gguf": M, "See-Q8_0.gguf": M, "mmproj-Eye-F16.gguf": T[:-999]},
        {"See-Q4_0.gguf": "mmproj-Eye-F16.gguf cannot serve"},
    ),
    "a kind that the engine lacks": (
        "models",
        {"See-Q4_0.gguf": M, "mmproj-See-F16.gguf": tower(kind="resampler")},
        {"See-Q4_0.gguf": "resampler"},
    ),
}


@pytest.mark.parametrize("case", FOLDERS)
def test_a_model_takes_its_own_projector_or_none(case, tmp_path_factory):
    name, files, expected = FOLDERS[case]
    lay_out(folder := tmp_path_factory.mktemp("disk") / name, files)
    for model, wanted in expected.items():
        with open_model_file(folder / model) as file:
            found = find_projector(folder / model, file)
        if wanted in files:
            assert not isinstance(found, Blind), found.reason
            assert found.path() == folder / wanted
        else:
            assert wanted in getattr(found, "reason", found.__class__.__name__)
        assert can_see(Entry(model, folder / model)) == (wanted in files)


def test_a_link_leads_to_the_projector_beside_its_target(tmp_path):
    lay_out(tmp_path, {"far/See-Q4_0.gguf": M, "far/mmproj-See-F16.gguf": T})
    (link := tmp_path / "current.gguf").symlink_to("far/See-Q4_0.gguf")
    assert projector_of(Entry("", link)).path().samefile(tmp_path / "far/mmproj-See-F16.gguf")


def test_one_whose_pictures_cannot_be_laid_out_does_not_count(tmp_path):
    llava = SeeingModel("mlp")
    llava.tower.set(image_grid_pinpoints=[336, 672])
    assert "LLaVA 1.6" in projector_of(Entry("", llava.write(tmp_path)[0])).reason


def test_one_that_arrives_later_is_noticed(tmp_path):
    lay_out(tmp_path, {"See.gguf": M, "mmproj-See.gguf": T[:5000]})
    assert not can_see(entry := Entry("", tmp_path / "See.gguf"))
    lay_out(tmp_path, {"mmproj-See.gguf": T})
    assert can_see(entry)


def test_a_named_one_beats_the_names_but_not_the_headers(tmp_path):
    files = {"See.gguf": M, "mmproj-See.gguf": T, "eyes.gguf": T, "wide.gguf": tower(width=128)}
    lay_out(tmp_path, files | {"other/mmproj-F32.gguf": T, "other/mmproj-F16.gguf": T})
    entry = Entry("", tmp_path / "See.gguf")
    for given in (str(tmp_path / "eyes.gguf"), "eyes.gguf", "ey*"):
        assert projector_of(entry, given).path() == tmp_path / "eyes.gguf"
    assert projector_of(entry, str(tmp_path / "other")).path().name == "mmproj-F16.gguf"
    with pytest.raises(ModelError, match=r"wide\.gguf cannot be the projector of .*See\.gguf"):
        projector_of(entry, str(tmp_path / "wide.gguf"))
    with pytest.raises(ModelNotFoundError, match=r"eye\.gguf\. With the model came: mmproj-See"):
        projector_of(entry, "eye.gguf")


def test_another_familys_is_refused_though_it_fits(tmp_path):
    lay_out(tmp_path, {"model.gguf": seeing(family="pixtral"), "mmproj.gguf": LLAVA})
    found = projector_of(entry := Entry("model", tmp_path / "model.gguf"))
    assert "mmproj.gguf cannot serve" in found.reason
    with pytest.raises(ModelError, match=r"another model.*\[IMG\]"):
        projector_of(entry, str(tmp_path / "mmproj.gguf"))
