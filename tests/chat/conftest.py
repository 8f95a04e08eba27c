import functools

import pytest
from chat_models import FAMILIES, load, template_of


@pytest.fixture(scope="session")
def family_model(tmp_path_factory):
    """Gives a tiny model with a published template. `all_control` types every marker so, as some
    files do."""

    @functools.cache
    def model(family, all_control=False):
        _, control, user_defined = FAMILIES[family]
        markers = (f"{control} {user_defined}", "") if all_control else (control, user_defined)
        return load(tmp_path_factory.mktemp("chat"), template_of(family), *markers)

    return model
