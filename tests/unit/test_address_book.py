"""Who gets the e-mail about an approval request."""

from remit_contracts import limits
from remit_policy.notifications.address_book import AddressBook
from remit_rules.decision import evaluate_action
from tests.unit.decision_inputs import (
    NEEDS_REVIEW,
    Row,
    build_inputs,
    make_person_change,
    make_tombstone,
)

PEOPLE = {name: f"{name}@a.test" for name in ("admin", "ann", "max", "mia")}


def list_recipients(config=None, email=None, address_book=None, **row_fields):
    settings = {"host": "mail.test", "sender": "remit@a.test", "people": PEOPLE} | (email or {})
    config = {"email": settings, "sign_in/groups/managers": "manager"} | (config or {})
    row = Row({}, config=config, policy=NEEDS_REVIEW, **row_fields)
    _, evaluation = evaluate_action(*build_inputs(row))
    address_book = address_book or AddressBook()
    return address_book.list_recipients(evaluation, evaluation.tenant_config.config.email)


def test_only_people_who_may_approve_are_asked():
    assert list_recipients() == ["max@a.test", "mia@a.test"]
    assert list_recipients(params={"amount": "600.00"}) == []
    assert list_recipients(facts={"clerk": "max"}) == ["mia@a.test"]
    assert list_recipients(changes=(make_tombstone("approver", "local#mia"),)) == ["max@a.test"]
    assert list_recipients({"approvals/review/needs": {"subject": 1}}) == ["ann@a.test"]


def test_whoever_has_approved_is_not_asked_again():
    needs_two = {"approvals/review/needs": {"manager": 2}}
    assert list_recipients(needs_two, voters=("max",)) == ["mia@a.test"]


def test_a_change_in_the_directory_applies_to_the_next_request():
    address_book = AddressBook()
    assert list_recipients(address_book=address_book) == ["max@a.test", "mia@a.test"]
    change = make_person_change("new@a.test", active=True, groups=["managers"])
    assert "new@a.test" in list_recipients(address_book=address_book, changes=(change,))


def test_an_id_that_is_not_one_address_gets_nothing():
    person_id = "a@a.test, b@b.test"
    assert list_recipients({f"sign_in/people/{person_id}": "manager"}, {"people": {}}) == []


def test_a_large_role_is_reached_only_through_its_list():
    members = {f"m{index}@a.test": "manager" for index in range(limits.EMAIL_ROLE_MEMBERS + 1)}
    config = {"sign_in/people": members | {"ann": "clerk"}}
    assert list_recipients(config, {"roles": {"manager": "all@a.test"}}) == ["all@a.test"]
