"""Stores the change to one SCIM resource, and finds the people whose state it alters."""

from remit_authority.scim import memberships
from remit_authority.scim.repository import ScimRepository, UserState
from remit_authority.scim.resources import ScimResource
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_runtime.db.connection import Connection

_DELETED_USER_STATE = UserState(is_active=False, groups=None)


async def _validate_and_save(
    connection: Connection, repository: ScimRepository, resource: ScimResource
) -> None:
    is_user = resource.kind == "Users"
    if is_user and repository.subject_attribute == "externalId" and not resource.external_id:
        raise RefusalError(
            ErrorCode.MALFORMED, "`externalId` must hold the subject of this person's tokens"
        )
    if await repository.has_duplicate(connection, resource):
        raise RefusalError(ErrorCode.CONFLICT, "another resource has this name or externalId")
    await repository.save_resource(connection, resource)


async def store_user(
    connection: Connection, repository: ScimRepository, user: ScimResource
) -> dict[str, UserState]:
    """Save or delete `user`, and return the states that changed, keyed by subject."""
    old_states = await repository.load_user_states(connection, [user.id])
    if user.is_deleted:
        await repository.delete_resource(connection, user)
    else:
        await _validate_and_save(connection, repository, user)
    new_states = await repository.load_user_states(connection, [user.id])
    # A subject that no longer has a user, because of a deletion or a rename, is deactivated.
    final_states = dict.fromkeys(old_states, _DELETED_USER_STATE) | new_states
    return {
        subject_id: state
        for subject_id, state in final_states.items()
        if old_states.get(subject_id) != state
    }


async def store_group(
    connection: Connection,
    repository: ScimRepository,
    group: ScimResource,
    old_group: ScimResource | None,
) -> set[str]:
    """Save or delete `group`, and return the ids of the users whose groups changed.

    The stored members are read only if the change affects them all, or replaces them.
    """
    if group.is_deleted:
        member_ids = await memberships.load_member_ids(connection, group.id)
        await repository.delete_resource(connection, group)
        return member_ids
    await _validate_and_save(connection, repository, group)
    is_renamed = old_group is not None and (
        group.name != old_group.name or group.external_id != old_group.external_id
    )
    old_member_ids: set[str] = set()
    if group.replaces_members or is_renamed:
        old_member_ids = await memberships.load_member_ids(connection, group.id)
    added_ids = await repository.find_user_ids(connection, group.member_ids - old_member_ids)
    removed_ids = set(group.removed_member_ids)
    if group.replaces_members:
        removed_ids |= old_member_ids - group.member_ids
    changed_ids = {
        *await memberships.insert_members(connection, group.id, added_ids),
        *await memberships.delete_members(connection, group.id, removed_ids),
        # Removing a user who is no member still ends the trust in their tokens' groups.
        *await repository.mark_groups_managed(connection, removed_ids.union(added_ids)),
    }
    return changed_ids | old_member_ids if is_renamed else changed_ids
