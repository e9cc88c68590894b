"""The names under which tools are offered to models."""

import re

from hypothesis import given
from hypothesis import strategies as st

from remit_contracts.tool_names import STATUS_TOOL_NAME, assign_portable_names


def test_a_dot_becomes_an_underscore_and_an_acceptable_name_is_kept():
    names = assign_portable_names(["shop.refund", "get-sum"])
    assert names == {"shop.refund": "shop_refund", "get-sum": "get-sum"}


def test_a_tool_keeps_its_own_name_when_a_dotted_name_would_collide_with_it():
    names = assign_portable_names(["shop.refund", "shop_refund"])
    assert names["shop_refund"] == "shop_refund"
    assert re.fullmatch("shop_refund_[0-9a-f]{8}", names["shop.refund"])


def test_a_suffixed_name_does_not_take_the_name_of_another_tool():
    suffixed_name = assign_portable_names(["a.b", "a_b"])["a.b"]
    names = assign_portable_names(["a.b", "a_b", suffixed_name])
    assert names[suffixed_name] == suffixed_name
    assert len(set(names.values())) == 3


@given(
    st.lists(
        st.from_regex(r"(a{62})?a[._a]{0,4}|remit[._]status", fullmatch=True),
        unique=True,
        max_size=12,
    )
)
def test_names_are_acceptable_distinct_and_independent_of_order(tool_names):
    names = assign_portable_names(tool_names)
    assert all(re.fullmatch("[A-Za-z0-9_-]{1,64}", name) for name in names.values())
    assert len({STATUS_TOOL_NAME, *names.values()}) == len(tool_names) + 1
    assert assign_portable_names(reversed(tool_names)) == names
