"""Groups operations into systems, each of which has one URL and one credential."""

import re
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from remit_cli.scaffold.openapi.security import Requirement
from remit_cli.scaffold.tenant_writer import SYSTEM_NAME, SYSTEM_TIMEOUT, Draft
from remit_contracts.types import Json

# Leaves room in a name for the system's own name, a number and `-user`.
_MAX_SUFFIX_CHARACTERS = 22


class Target(NamedTuple):
    """Where an operation is sent, and with which credential."""

    url: str
    requirement: Requirement


def _create_name(text: str, existing_names: Container[str]) -> str:
    suffix = re.sub("[^a-z0-9]+", "-", text.lower())[:_MAX_SUFFIX_CHARACTERS].strip("-")
    name = base_name = f"{SYSTEM_NAME}-{suffix or 'other'}"
    number = 1
    while name in existing_names:
        number += 1
        name = f"{base_name}-{number}"
    return name


def _describe_difference(target: Target, main_target: Target) -> str:
    if target.url != main_target.url:
        return target.url.removeprefix(main_target.url).split("://")[-1]
    new_schemes = [scheme for scheme in target.requirement if scheme not in main_target.requirement]
    return "-".join(
        f"{scheme.location}-{scheme.target}" if scheme.location else scheme.secret
        for scheme in new_schemes or target.requirement
    )


def _build_credential(requirement: Requirement, secret_names: dict[str, str]) -> dict[str, Json]:
    """Return the credential, and add the names of its new secrets to `secret_names`."""
    credential = {}
    for scheme in requirement:
        if scheme.secret not in secret_names:
            secret_names[scheme.secret] = _create_name(scheme.secret, secret_names.values())
        credential[scheme.setting] = scheme.build_value(secret_names[scheme.secret])
    return credential


def assign_systems(draft: Draft, main_url: str, targets_by_tool: dict[str, Target]) -> None:
    """Give each tool its system. The main system has the most common credential at `main_url`.

    An operation that needs no credential joins the main system if it has that URL.
    """
    requirement_counts = Counter(
        target.requirement
        for target in targets_by_tool.values()
        if target.url == main_url and target.requirement
    )
    main_requirement = max(requirement_counts, key=requirement_counts.__getitem__, default=())
    main_target = Target(main_url, main_requirement)
    secret_names = {scheme.secret: SYSTEM_NAME for scheme in main_requirement[:1]}
    if main_requirement:
        draft.settings["credential"] = _build_credential(main_requirement, secret_names)

    names_by_target = {main_target: SYSTEM_NAME, Target(main_url, ()): SYSTEM_NAME}
    for tool_name, target in targets_by_tool.items():
        if target not in names_by_target:
            name = _create_name(_describe_difference(target, main_target), draft.other_systems)
            names_by_target[target] = name
            system: dict[str, Json] = {"url": target.url, "timeout": SYSTEM_TIMEOUT}
            if target.requirement:
                system["credential"] = _build_credential(target.requirement, secret_names)
            draft.other_systems[name] = system
        draft.tools[tool_name]["system"] = names_by_target[target]

    notes = [scheme.describe_setup() for target in names_by_target for scheme in target.requirement]
    notes += [
        f"Some operations are sent to another server, {target.url}."
        for target in names_by_target
        if target.url != main_url
    ]
    draft.notes += filter(None, dict.fromkeys(notes))
