"""What a business system's list of objects proves about actions in doubt."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from remit import RemitError
from remit_cli.object_list_reader import Completeness, read_object_list
from remit_cli.settlement_plan import Period, plan_settlements
from remit_contracts.api_schemas import UnsettledAction

ATTEMPTED_AT = datetime(2026, 1, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
PERIOD = Period(ATTEMPTED_AT - HOUR, ATTEMPTED_AT + HOUR)
ACTION_ID = "a1b2c3d4" * 4
OTHER_ID = "f" * 32
ACTION = UnsettledAction(
    action=ACTION_ID,
    attempt=1,
    tool="pay",
    params={"invoice": "INV-2026-007", "amount": "12.50"},
    deadline=ATTEMPTED_AT,
    first_attempt_at=ATTEMPTED_AT,
)
BY_INVOICE = ("invoice=Ref", "amount")
BY_ACTION = ("action=Ref",)
HEADER = "Id,Ref,Amount\n"


@pytest.fixture
def read_list(tmp_path):
    def read(text, match=BY_INVOICE, row_count=None, period=PERIOD, saved_at=None):
        path = tmp_path / "list.csv"
        path.write_bytes(text.encode())
        if saved_at:
            os.utime(path, (saved_at.timestamp(), saved_at.timestamp()))
        completeness = None if row_count is None else Completeness(row_count, period)
        return read_object_list(path, "id", match, completeness)

    return read


def get_verdicts(object_list, actions=(ACTION,), accounted_ids=()):
    return [each.verdict for each in plan_settlements(actions, object_list, accounted_ids)]


@pytest.mark.parametrize(
    ("text", "match"),
    [
        (f"{HEADER}p-1,INV-2026-007,12.50\n", BY_INVOICE),
        ("\ufeffPayments\r\n\r\nAMOUNT; ref ;ID\r\n12.5;INV-2026-007 ;p-1\r\n;;\r\n", BY_INVOICE),
        (f"{HEADER}p-1,INV-2026-007,12.50\n" * 2, BY_INVOICE),
        ("Id;Ref;Amount\np-1;INV-2026-007;12,50\n", BY_INVOICE),
        (f"{HEADER}p-1,Remit {ACTION_ID.upper()} thanks,1\n", BY_ACTION),
    ],
)
def test_one_matching_object_settles_its_action_as_applied(read_list, text, match):
    (settlement,) = plan_settlements([ACTION], read_list(text, match), ())

    assert (settlement.verdict, settlement.object_id) == ("applied", "p-1")


@pytest.mark.parametrize(
    ("rows", "match", "expected_verdict"),
    [
        ([], BY_ACTION, "not_applied"),
        ([f"p-1,{OTHER_ID},1"], BY_ACTION, "not_applied"),
        (["p-1,INV-2026-0070,12.50"], BY_INVOICE, "not_applied"),
        (["p-1,INV-2026-007,12.50", "p-2,INV-2026-007,12.50"], BY_INVOICE, "undecided"),
        (["p-1,INV-2026-007,12.51"], BY_INVOICE, "undecided"),
        (["p-1,INV-2026-007,12.500"], BY_INVOICE, "undecided"),
        (["p-1,PAIDINV-2026-007,12.50"], BY_INVOICE, "undecided"),
        (["p-1,inv 2026/7,12.50"], BY_INVOICE, "undecided"),
        (["p-1,INV-2026-0…,12.50"], BY_INVOICE, "undecided"),
        (["p-1,other,Paid INV-2026-007."], BY_INVOICE, "undecided"),
        ([f"p-1,{OTHER_ID},1", f"p-2,{ACTION_ID[:18]},1"], BY_ACTION, "undecided"),
    ],
)
def test_a_complete_list_decides_only_what_is_unambiguous(read_list, rows, match, expected_verdict):
    object_list = read_list(HEADER + "\n".join(rows), match, row_count=len(rows))

    assert get_verdicts(object_list) == [expected_verdict]


@pytest.mark.parametrize(
    "changes",
    [
        {"deadline": PERIOD.end - timedelta(minutes=1)},
        {"first_attempt_at": PERIOD.start},
        {"first_attempt_at": None},
        {"is_acknowledged": True},
        {"undoes": OTHER_ID},
        {"params": {}},
    ],
)
def test_absence_proves_nothing_about_an_action_that_the_list_may_miss(read_list, changes):
    action = ACTION.model_copy(update=changes)

    assert get_verdicts(read_list(HEADER, row_count=0), [action]) == ["undecided"]


@pytest.mark.parametrize(
    ("amount", "expected_verdict"),
    [("1,250.00", "applied"), ("1.250,00", "applied"), ("1250", "applied"), ("1,250", "undecided")],
)
def test_an_amount_agrees_in_any_unambiguous_format(read_list, amount, expected_verdict):
    action = ACTION.model_copy(update={"params": {"invoice": "M\u00fcller", "amount": "1250.00"}})
    object_list = read_list(f"Id;Ref;Amount\np-1;Mu\u0308ller;{amount}\n")

    assert get_verdicts(object_list, [action]) == [expected_verdict]


def test_absence_proves_nothing_unless_the_list_is_declared_complete(read_list):
    assert get_verdicts(read_list(HEADER)) == ["undecided"]


def test_an_object_is_never_given_to_two_actions(read_list):
    object_list = read_list(f"{HEADER}p-1,INV-2026-007,12.50\n")
    twin = ACTION.model_copy(update={"action": OTHER_ID})

    assert get_verdicts(object_list, [ACTION, twin]) == ["undecided"] * 2
    assert get_verdicts(object_list, accounted_ids={"p-1"}) == ["undecided"]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (f"{HEADER}p-1,a,1\n", {"row_count": 2}, "every page"),
        (f"{HEADER}p-1,,1\n", {"row_count": 1}, "has no invoice"),
        (f"{HEADER}p-1,a,1\n", {"row_count": 1, "match": BY_ACTION}, "holds no action id"),
        (HEADER, {"row_count": 0, "saved_at": ATTEMPTED_AT}, "before --until"),
        (f"{HEADER}p-1,2.00E+11,1\n", {}, "rounded"),
        (f"{HEADER}p-1,a,12,50\n", {}, "more cells"),
        ("Id,Ref,Ref,Amount\n", {}, "several columns"),
    ],
)
def test_a_doubtful_list_is_refused_with_the_cause(read_list, text, options, cause):
    with pytest.raises(RemitError, match=cause):
        read_list(text, **options)
