"""Every message that docs/troubleshooting.md is keyed by is one that some test provokes."""

import ast

from support.shared_data import REPOSITORY
from support.troubleshooting import KEYS


def test_every_key_is_held_against_a_real_message():
    sources = (
        path.read_text(encoding="utf-8") for path in (REPOSITORY / "tests").rglob("test_*.py")
    )
    checked = {
        ast.literal_eval(node.args[0])
        for source in sources
        if "assert_documented" in source
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "assert_documented"
    }
    assert len(KEYS) == len(set(KEYS)) > 0
    assert checked == set(KEYS)
