"""What an action spends, the accounts that it is charged to, and whether it is within their limits.

A mandate's budget, a limit in a time window and a business key are all accounts. A business key is
an account whose limit is one action. Account ids are stored, and only this module knows their
format.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple, NewType, Self

from remit_contracts.canonical_json import derive_id
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.permissions import Budgets
from remit_contracts.tools import Tool
from remit_contracts.types import Json, Model, parse_duration
from remit_rules.canonical_form import fold_canonical, fold_literal
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.templates import get_by_path

AccountId = NewType("AccountId", str)
# The amounts spent, keyed by the end of their time bucket in Unix milliseconds.
Account = dict[str, str]

_BUCKETS_PER_WINDOW = 60
# The only bucket of an account that has no time window.
_UNWINDOWED_BUCKET = "0"
_UNLIMITED = Decimal("Infinity")
_CURRENCY = re.compile("[A-Z]{3}")
# The ISO 4217 code for no currency.
_UNKNOWN_CURRENCY = "XXX"


class MandateAccount(NamedTuple):
    """The parts of the account id of a mandate's budget in one unit."""

    mandate: str
    tenant: str
    unit: str

    @classmethod
    def parse_id(cls, account_id: AccountId) -> Self:
        """Return the parts of an id that `build_id` returned."""
        _, mandate, tenant, unit, *_ = account_id.split("/")
        return cls(mandate, tenant, unit)

    def build_id(self) -> AccountId:
        """Return the account's id."""
        return AccountId(f"mandate/{self.mandate}/{self.tenant}/{self.unit}")


class AccountIdRange(NamedTuple):
    """The account ids that are strictly between two bounds, in byte order."""

    lower_bound: str
    upper_bound: str


def build_mandate_account_range(mandate: str, tenant: str | None = None) -> AccountIdRange:
    """Return the range of a mandate's account ids. With `tenant`, it is empty for any other."""
    prefix = f"mandate/{mandate}" if tenant is None else f"mandate/{mandate}/{tenant}"
    # `0` is the character after `/`.
    return AccountIdRange(f"{prefix}/", f"{prefix}0")


def _build_business_key_account_id(tenant: str, tool: str, values: tuple[str, ...]) -> AccountId:
    return AccountId(f"key/{derive_id(tenant, tool, *values)}")


def _build_limit_account_id(tenant: str, limit_name: str, unit: str, payer: str) -> AccountId:
    return AccountId(f"limit/{derive_id(tenant, limit_name, unit, payer)}")


def get_budget_spending(account: Account) -> str:
    """Return the amount spent from a mandate's account, which has no time window."""
    return account.get(_UNWINDOWED_BUCKET, "0")


@dataclass(frozen=True, slots=True)
class Charge:
    """An amount to add to an account. `approval` names the rule that can waive `limit`."""

    account: AccountId
    name: str
    code: ErrorCode
    amount: Decimal
    limit: Decimal
    window_ms: int = 0
    approval: str | None = None

    @property
    def reason(self) -> Reason:
        """The reason for refusing an action that this charge takes over the limit."""
        if self.code is ErrorCode.ALREADY_DONE:
            return Reason.from_code(self.code, "business_key", "")
        return Reason.from_code(self.code, "budget", f"{self.name} has too little left")


class Reservation(Model):
    """A charge that was made to the time bucket `slice`, and can be released."""

    account: AccountId
    slice: str
    amount: str


class Shortfall(NamedTuple):
    """Why charges cannot be made: a `reason` to refuse, or the approvals that they still need."""

    reason: Reason | None
    approval_rules: list[str]


class _LimitedAmount(NamedTuple):
    unit: str
    amount: Decimal
    limit: Decimal


def compute_spending(context: EvaluationContext) -> dict[str, Decimal]:
    """Return what the action spends in each unit, including `actions`."""
    spending = compute_declared_spending(context.tool.definition, context.action.params)
    return {"actions": 1 + spending.pop("actions", Decimal(0))} | spending


def compute_declared_spending(tool: Tool, params: Mapping[str, Json]) -> dict[str, Decimal]:
    """Return what `params` spend in each unit of the tool's `spends`. A list spends its length."""
    spending: dict[str, Decimal] = {}
    for declared_unit, param_name in tool.spends.items():
        unit = declared_unit
        if declared_unit.startswith("$"):
            currency = str(get_by_path({"params": params}, declared_unit[1:])).upper()
            unit = currency if _CURRENCY.fullmatch(currency) else _UNKNOWN_CURRENCY
        value = params.get(param_name, 0)
        amount = Decimal(len(value) if isinstance(value, list) else str(value))
        spending[unit] = spending.get(unit, 0) + abs(amount)
    return spending


def get_budget_limit(budgets: Mapping[str, str], unit: str) -> Decimal:
    """Return what `budgets` allow in `unit`. A budget in one currency allows none in another."""
    if unit in budgets:
        return Decimal(budgets[unit])
    has_other_currency = unit.isupper() and any(name.isupper() for name in budgets)
    return Decimal(0) if has_other_currency else _UNLIMITED


def _iterate_limited_amounts(
    spending: Mapping[str, Decimal], budgets: Budgets
) -> Iterator[_LimitedAmount]:
    for unit, amount in spending.items():
        limit = get_budget_limit(budgets, unit)
        if limit.is_finite():
            yield _LimitedAmount(unit, amount, limit)


def _list_spellings(values: list[Json]) -> set[tuple[str, ...]]:
    """Return `values` in canonical form and, if that differs, as spelled.

    Accounts of format 1 are keyed by the spelled form, so charging both keeps their balances
    binding.
    """
    return {tuple(map(fold, values)) for fold in (fold_canonical, fold_literal)}


def _get_payers(context: EvaluationContext, grouping: str) -> set[str]:
    """Return who is charged under a limit whose `per` is `grouping`."""
    mandate = context.action.mandate
    if grouping == "agent":
        return {hop.agent for hop in mandate.chain}
    if grouping == "subject":
        return {mandate.subject.key, context.identify_person(mandate.subject)}
    if grouping == "tenant":
        return {""}
    value = context.action.params.get(grouping.removeprefix("params."))
    return {payer for (payer,) in _list_spellings([value])}


def _iterate_business_key_charges(context: EvaluationContext) -> Iterator[Charge]:
    param_names = context.tool.definition.business_key
    if not param_names:
        return
    action = context.action
    values = [action.params.get(name) for name in param_names]
    for spelling in sorted(_list_spellings(values)):
        account_id = _build_business_key_account_id(action.tenant, context.tool.name, spelling)
        yield Charge(account_id, "the business key", ErrorCode.ALREADY_DONE, Decimal(1), Decimal(1))


def _iterate_budget_charges(
    context: EvaluationContext, spending: Mapping[str, Decimal]
) -> Iterator[Charge]:
    for hop in context.action.mandate.chain:
        for unit, amount, limit in _iterate_limited_amounts(spending, hop.budgets):
            account_id = MandateAccount(hop.mandate, context.action.tenant, unit).build_id()
            name = f"the budget of {hop.agent} in {unit}"
            yield Charge(account_id, name, ErrorCode.BUDGET_EXCEEDED, amount, limit)


def _iterate_limit_charges(
    context: EvaluationContext, spending: Mapping[str, Decimal]
) -> Iterator[Charge]:
    for limit_name, limit in context.tenant_config.config.limits.items():
        if context.tool.name not in limit.tools:
            continue
        window_ms = int(parse_duration(limit.window).total_seconds() * 1000)
        for unit, amount, max_amount in _iterate_limited_amounts(spending, limit.max):
            for payer in sorted(_get_payers(context, limit.per)):
                yield Charge(
                    account=_build_limit_account_id(context.action.tenant, limit_name, unit, payer),
                    name=f"the limit {limit_name} in {unit}",
                    code=ErrorCode.LIMIT_EXCEEDED,
                    amount=amount,
                    limit=max_amount,
                    window_ms=window_ms,
                    approval=limit.approval,
                )


def compute_charges(context: EvaluationContext) -> list[Charge]:
    """Return the charges of an action.

    Every mandate and agent in the chain is charged, so delegating work cannot evade a limit.
    """
    spending = compute_spending(context)
    return [
        *_iterate_business_key_charges(context),
        *_iterate_budget_charges(context, spending),
        *_iterate_limit_charges(context, spending),
    ]


class Ledger:
    """A set of accounts at one moment.

    A window has 60 time buckets, and a bucket counts until all of it has left the window.
    """

    def __init__(self, accounts: dict[AccountId, Account], now_ms: int) -> None:
        self.accounts = accounts
        self._now_ms = now_ms

    def _get_current_buckets(self, charge: Charge) -> Account:
        account = self.accounts[charge.account]
        if not charge.window_ms:
            return account
        window_start_ms = self._now_ms - charge.window_ms
        return {end: amount for end, amount in account.items() if int(end) > window_start_ms}

    def get_spent_amount(self, charge: Charge) -> Decimal:
        """Return what has been spent from the account of `charge`, within its window."""
        return sum(map(Decimal, self._get_current_buckets(charge).values()), Decimal(0))

    def find_exceeded_charges(self, charges: list[Charge]) -> list[Charge]:
        """Return those of `charges` that would exceed their limits."""
        return [
            charge
            for charge in charges
            if self.get_spent_amount(charge) + charge.amount > charge.limit
        ]

    def find_shortfall(self, charges: list[Charge], approved_rules: Collection[str]) -> Shortfall:
        """Return what prevents `charges`, if the limits of `approved_rules` are waived."""
        required_rules = []
        for charge in self.find_exceeded_charges(charges):
            if not charge.approval:
                return Shortfall(charge.reason, [])
            if charge.approval not in approved_rules:
                required_rules.append(charge.approval)
        return Shortfall(None, required_rules)

    def get_balances(self, charges: list[Charge]) -> list[Json]:
        """Return the balance before each of `charges`, as the evidence records it."""
        return [
            {
                "of": charge.name,
                "limit": str(charge.limit),
                "spent": str(self.get_spent_amount(charge)),
                "asked": str(charge.amount),
            }
            for charge in charges
        ]

    def add_charge(self, charge: Charge) -> Reservation:
        """Add `charge` to its account, and drop the buckets that have left the window."""
        bucket = _UNWINDOWED_BUCKET
        if charge.window_ms:
            bucket_ms = max(charge.window_ms // _BUCKETS_PER_WINDOW, 1)
            bucket = str((self._now_ms // bucket_ms + 1) * bucket_ms)
        account = self._get_current_buckets(charge)
        account[bucket] = str(Decimal(account.get(bucket, 0)) + charge.amount)
        self.accounts[charge.account] = account
        return Reservation(account=charge.account, slice=bucket, amount=str(charge.amount))

    def release(self, reservation: Reservation) -> None:
        """Subtract `reservation` from its bucket, unless that has been dropped."""
        account = self.accounts[reservation.account]
        bucket = reservation.slice
        if bucket in account:
            account[bucket] = str(Decimal(account[bucket]) - Decimal(reservation.amount))
