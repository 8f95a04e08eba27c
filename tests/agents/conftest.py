"""These tests start servers as those of tests/server do."""

import sys

from support.parts import TESTS

sys.path.append(str(TESTS / "server"))
