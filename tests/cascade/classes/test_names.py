from pathlib import PurePosixPath, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from everseg_core.names import file_stem, name_key


@pytest.mark.parametrize(
    ("first", "second"), [("Cat", "cAT"), ("caf\u00e9", "cafe\u0301"), ("Straße", "STRASSE")]
)
def test_case_and_unicode_form_do_not_make_another_name(first, second):
    assert name_key(first) == name_key(second)


@pytest.mark.parametrize("name", ["cat", "traffic light", "猫", "car_line"])
def test_a_plain_name_is_its_own_file_name(name):
    assert file_stem(name) == name


def test_names_that_sanitise_alike_get_different_files():
    assert len({file_stem(name) for name in ("a/b", "a\\b", "a_b", "a:b")}) == 4


@given(st.text(min_size=1, max_size=200) | st.sampled_from(["..", "../x", "CON", "C:\\x", "-rf"]))
def test_a_file_name_never_leaves_its_folder(name):
    stem = file_stem(name)
    assert PurePosixPath(stem).parts == PureWindowsPath(stem).parts == (stem,)
    assert stem[0] not in ".-"
    assert stem.upper() != "CON"
    assert len(f"{stem}.everseg".encode()) <= 255
