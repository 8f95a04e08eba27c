"""Divides a test's cases between the quick suite and the full one."""

import pytest


def full(*values, **options):
    return pytest.param(*values, marks=pytest.mark.full, **options)


def some_quick(cases, quick):
    """All `cases`, of which the quick suite runs those in `quick`. A tuple is several arguments."""
    cases, quick = list(cases), list(quick)
    assert all(case in cases for case in quick)
    return [
        case if case in quick else full(*case) if isinstance(case, tuple) else full(case)
        for case in cases
    ]
