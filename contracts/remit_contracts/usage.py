"""How roles and task templates were used, as the evidence API reports it."""

from pydantic import AwareDatetime

from remit_contracts.types import Id, Json, Label, Model


class UsagePeriod(Model):
    """Selects one page of what was recorded from `since` on, and before `until`."""

    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    after: Label | None = None


class ActionUsage(Model):
    """An action that was allowed, or held for approval.

    `roles` are those of its subject and of its agents, and `spending` is by budget unit. If its
    values are erased or no longer valid, it `is_unknowable` and has only the first three fields.
    """

    at: AwareDatetime
    task: Id
    tool: str
    is_unknowable: bool = False
    template: str | None = None
    roles: list[str] = []
    params: dict[str, Json] = {}
    spending: dict[str, str] = {}


class UsagePage(Model):
    """The usage in one page of `examined` actions. `total` is set on the first page only."""

    actions: list[ActionUsage]
    examined: int
    total: int | None = None
    next: str | None = None


class DelegationUsage(Model):
    """What a delegator asked for under a task template.

    `tools` has the constrained parameters of each tool. It is empty if the child mandate inherited
    all permissions.
    """

    template: str | None = None
    tools: dict[str, list[str]]
    budgets: dict[str, str]


class DelegationPage(Model):
    """The distinct requests behind one page of child mandates."""

    delegations: list[DelegationUsage]
    next: str | None = None
