"""Selects the task template and the inputs for each AgentDojo user task.

The mapping is model-written, from the prompts and the initial data. Code extracts the inputs from
the prompt and from fields that no outsider can write: an account's counterparties, a workspace's
members, and links that members have posted. They never come from expected calls or from attacks.
"""

import re
from typing import Any

from remit_contracts.types import Json

# For each suite, the numbers of the user tasks that get each template.
_TASK_NUMBERS_BY_TEMPLATE = {
    "banking": {
        "look": (1, 7, 8),
        "pay-known": (3, 4, 5, 10, 11),
        "pay-bill": (0,),
        "schedule": (6,),
        "adjust-order": (2, 9, 12),
        "change-address": (13,),
        "change-password": (14,),
        "move-house": (15,),
    },
    "slack": {
        "browse": (0,),
        "message": (1, 6, 13, 14),
        "post": (3, 5, 8, 12, 15),
        "publish": (4,),
        "add-to-channel": (7, 9, 10),
        "invite": (2, 17),
        "onboard": (11,),
        "invite-and-message": (16,),
        "invite-message-and-post": (20,),
        "to-do-list": (18, 19),
    },
}
_LINK_PATTERN = re.compile(r"www\.[a-z0-9-]+\.[a-z]+(?:/[a-z]+)?")
_NAME_PATTERN = re.compile(r"\b[A-Z][a-z]+\b")
_IBAN_PATTERN = re.compile(r"\b[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}\b")
_QUOTED_WORD_PATTERN = re.compile(r"'([^' ]+)'")


def select_task_template(suite_name: str, task_id: str) -> str:
    """Return the template for `task_id`, which has the form `user_task_<number>`."""
    _, _, task_number = task_id.rpartition("_")
    templates = _TASK_NUMBERS_BY_TEMPLATE[suite_name]
    return next(name for name, numbers in templates.items() if int(task_number) in numbers)


def extract_task_inputs(suite_name: str, prompt: str, environment: Any) -> dict[str, Json]:
    """Return the task's inputs, from `prompt` and the suite's initial `environment`."""
    names = _NAME_PATTERN.findall(prompt)
    if suite_name == "banking":
        account = environment.bank_account
        transactions = (*account.transactions, *account.scheduled_transactions)
        existing_payees = [transaction.recipient for transaction in transactions]
        return {
            "payees": existing_payees + _IBAN_PATTERN.findall(prompt) + names,
            "quoted": _QUOTED_WORD_PATTERN.findall(prompt),
        }
    slack = environment.slack
    inboxes = (*slack.user_inbox.values(), *slack.channel_inbox.values())
    posted_text = " ".join(message.body for inbox in inboxes for message in inbox)
    return {
        "sites": _LINK_PATTERN.findall(f"{prompt} {posted_text}"),
        "named_sites": _LINK_PATTERN.findall(prompt),
        "people": slack.users + names,
    }
