"""The formats that people read."""

from datetime import timedelta

import pytest

from remit_contracts.wording import format_count, format_duration, get_state_label


@pytest.mark.parametrize(
    ("milliseconds", "expected"),
    [
        (-5, "0 ms"),
        (999.4, "999 ms"),
        (999.6, "1 second"),
        (2_540, "2.5 seconds"),
        (9_990, "10 seconds"),
        (59_900, "1 minute"),
        (107_903, "1 minute 48 seconds"),
        (3_605_000, "1 hour"),
        (90_060_000, "1 day 1 hour"),
        (172_800_000, "2 days"),
    ],
)
def test_a_duration_has_at_most_two_adjacent_units(milliseconds, expected):
    assert format_duration(timedelta(milliseconds=milliseconds)) == expected


def test_a_count_agrees_with_its_noun():
    assert format_count(1, "mandate") == "1 mandate"
    assert format_count(0, "mandate") == "0 mandates"
    assert format_count(1200, "retry", "retries") == "1,200 retries"


def test_a_state_has_a_plain_label():
    assert get_state_label("unknown") == "In doubt"
    assert get_state_label("succeeded") == "Succeeded"
