"""Permissions and their narrowing, in words."""

import pytest

from remit_rules.permission_wording import describe_permissions, list_narrowings


def limit_amount(**conditions):
    return {"params": {"amount": conditions}}


@pytest.mark.parametrize(
    ("permissions", "expected"),
    [
        ([{}], "any values"),
        ([limit_amount(max="5"), {}], "any values"),
        ([limit_amount(min="1", max="5")], "amount is at least 1 and is at most 5"),
        (
            [limit_amount(one_of=[1, 2]), {"fields": ["id"]}],
            "amount is 1 or 2; or the result is only the fields id",
        ),
        ([limit_amount(pattern=["a.*", ".*z"])], "amount matches a.* and .*z"),
        ([limit_amount(one_of=[])], "amount is (no value)"),
        ([{"rows": {"owner": {"is_subject": True}}}], "each row's owner is the person"),
        ([{"params": {"to": {"each": {"email_domain": ["a.org"]}}}}], "each of to is at a.org"),
    ],
)
def test_permissions_in_words(permissions, expected):
    assert describe_permissions(permissions) == expected


@pytest.mark.parametrize(
    ("parent", "child", "expected"),
    [
        ([limit_amount(max="5")], [limit_amount(max="5")], []),
        ([{}], [limit_amount(max="5")], [("amount", "no limit", "at most 5")]),
        ([limit_amount(max="9")], [limit_amount(max="5")], [("amount", "at most 9", "at most 5")]),
        (
            [limit_amount(optional=True)],
            [limit_amount()],
            [("amount", "may be left out", "required")],
        ),
        (
            [limit_amount(max="5"), limit_amount(min="9")],
            [limit_amount(min="9")],
            [("", "amount is at most 5; or amount is at least 9", "amount is at least 9")],
        ),
    ],
)
def test_a_narrowing_names_the_limit_before_and_after(parent, child, expected):
    assert list_narrowings(parent, child) == expected
