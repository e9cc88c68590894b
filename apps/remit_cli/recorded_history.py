"""Fetches all pages of a what-if comparison, or of recorded usage, and shows the progress."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from rich.console import Console
from rich.progress import Progress

from remit import Person, RemitError, TenantFiles
from remit_contracts import limits
from remit_contracts.evidence_schemas import MissingInput, WhatIfPage
from remit_contracts.usage import ActionUsage, DelegationUsage, UsagePage


def _iterate_pages[Page: (WhatIfPage, UsagePage)](
    description: str, fetch_page: Callable[[str | None], Page]
) -> Iterator[Page]:
    with Progress(console=Console(stderr=True), transient=True) as progress:
        page = fetch_page(None)
        progress_task = progress.add_task(description, total=page.total)
        while True:
            yield page
            progress.advance(progress_task, page.examined)
            if not page.next:
                return
            page = fetch_page(page.next)


def compare_with_history(
    client: Person, config: TenantFiles, since: datetime | None, until: datetime | None
) -> WhatIfPage:
    """Return the whole comparison of `config` with the actions of a period, as one page."""
    pages = list(
        _iterate_pages(
            "Re-evaluating",
            lambda after: client.what_if(config, since=since, until=until, after=after),
        )
    )
    missing_inputs: Counter[MissingInput] = Counter()
    for page in pages:
        missing_inputs.update(page.missing_inputs)
    return WhatIfPage(
        changes=[change for page in pages for change in page.changes],
        shadow_changes=[change for page in pages for change in page.shadow_changes],
        examined=sum(page.examined for page in pages),
        unknowable=missing_inputs.total(),
        missing_inputs=missing_inputs,
    )


def fetch_usage(
    client: Person,
    config: TenantFiles,
    since: datetime | None,
    until: datetime,
    max_task_duration: timedelta,
) -> tuple[list[ActionUsage], list[DelegationUsage]]:
    """Return the usage of the tasks that acted in a period, including their earlier usage.

    A budget must cover its whole task, which can have begun `max_task_duration` before `since`.
    """
    start = since - max_task_duration if since else None
    actions: list[ActionUsage] = []
    for page in _iterate_pages(
        "Reading", lambda after: client.get_usage(config, since=start, until=until, after=after)
    ):
        if (page.total or 0) > limits.SUGGEST_ACTIONS:
            raise RemitError(
                f"the period has {page.total} actions, and the limit is {limits.SUGGEST_ACTIONS}; "
                "shorten it with --since"
            )
        actions += page.actions
    active_tasks = {action.task for action in actions if since is None or action.at >= since}
    delegations: dict[str, DelegationUsage] = {}
    cursor = None
    while True:
        delegation_page = client.get_delegation_usage(since=start, until=until, after=cursor)
        delegations |= {usage.model_dump_json(): usage for usage in delegation_page.delegations}
        cursor = delegation_page.next
        if not cursor:
            break
    return [action for action in actions if action.task in active_tasks], [*delegations.values()]
