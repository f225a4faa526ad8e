import pytest
from hypothesis import given
from hypothesis import strategies as st

from commval.units import (
    GIB,
    MAX_DURATION,
    MAX_SIZE,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
)


@pytest.mark.parametrize(
    "text", ["1G", "1Gi", "1GiB", "1GB", "1g", "1 GiB", "1024M", "1073741824", GIB, float(GIB)]
)
def test_every_spelling_of_a_size_agrees(text):
    assert parse_size(text) == 1073741824


def test_fractions_are_exact():
    assert parse_size("1.5Ki") == 1536


@pytest.mark.parametrize(
    "value",
    [0, -1, "-1Gi", "0Gi", "", "Gi", "1X", "1.5", 1.5, True, None, "2Ti", "1\n", [1], 1e999],
)
def test_what_is_not_a_size_is_refused_by_value(value):
    with pytest.raises(ValueError, match=r"size|bytes|limit") as error:
        parse_size(value)
    assert repr(value) in str(error.value)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), (90, 90), ("90", 90), ("1h30m", 5400), ("1.5h", 5400)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("value", [0, "0s", "-5m", "5 minutes", "500ms", "1h30", True, "999d"])
def test_what_is_not_a_duration_is_refused(value):
    with pytest.raises(ValueError, match=r"duration|limit"):
        parse_duration(value)


@given(st.integers(1, MAX_SIZE), st.integers(1, MAX_DURATION))
def test_what_is_printed_reads_back(size, seconds):
    assert parse_size(format_size(size)) == size
    assert parse_duration(format_duration(seconds)) == seconds
