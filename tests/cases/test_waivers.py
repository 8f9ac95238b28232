"""A waiver has a reason, and takes at least one case away from a check that exists."""

import importlib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from tests.cases.recorded import recorded_cases
from tests.cases.waivers import WAIVERS

TESTS = Path(__file__).resolve().parents[1]


def find_test(check):
    [path] = [path for path in TESTS.rglob("test_*.py") if f"def test_{check}(case" in path.read_text("utf-8")]
    module = importlib.import_module(".".join(path.relative_to(TESTS.parent).with_suffix("").parts))
    return getattr(module, f"test_{check}")


@pytest.mark.parametrize("check", WAIVERS)
def test_every_waiver_matches_a_case(check):
    applies = getattr(find_test(check), "applies", lambda case: True)
    names = [str(case) for case in recorded_cases() if applies(case)]
    assert [pattern for pattern in WAIVERS[check] if not any(fnmatchcase(name, pattern) for name in names)] == []
    assert all(WAIVERS[check].values())


def test_torch7s_numbers_are_never_waived():
    assert not {"protocol", "predict", "resave"} & set(WAIVERS)
