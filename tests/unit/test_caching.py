"""The cache that limits the total size of its entries."""

import pytest

from remit_contracts.caching import cache_by_size


@pytest.mark.parametrize(
    ("arguments", "expected_calls"),
    [
        (["aa", "bb", "aa"], ["aa", "bb"]),
        (["aaa", "bbb", "aaa", "cc", "aaa", "bbb"], ["aaa", "bbb", "cc", "bbb"]),
        (["a", "too long", "too long", "a"], ["a", "too long", "too long"]),
        (["a", "b", "c", "d", "a"], ["a", "b", "c", "d", "a"]),
    ],
    ids=["hit", "least recently used", "oversized entry", "entry count"],
)
def test_entries_are_evicted_beyond_the_limits(arguments, expected_calls):
    calls = []

    @cache_by_size(6, get_size=len, max_entries=3)
    def convert_to_upper(text):
        calls.append(text)
        return text.upper()

    assert [convert_to_upper(text) for text in arguments] == [text.upper() for text in arguments]
    assert calls == expected_calls
