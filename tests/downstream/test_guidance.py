"""Guidance runs its own loop, over the low-level batch calls."""

import guidance
import pytest

pytestmark = pytest.mark.full


@pytest.mark.parametrize("is_loaded_already", [False, True])
def test_generation_with_rewinding(llama, is_loaded_already):
    source = llama if is_loaded_already else llama.model_path
    model = guidance.models.LlamaCpp(source, echo=False)
    for country, capital in [("France", "Paris"), ("Italy", "Rome")]:
        cities = guidance.select(["Paris", "Rome"], name="city")
        assert (model + f"The capital of {country} is " + cities)["city"] == capital
    counted = model + "1, 2, 3, " + guidance.gen("next", regex=r"\d, \d", temperature=0)
    assert counted["next"] == "4, 5"
