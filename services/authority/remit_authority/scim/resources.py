"""The SCIM 2.0 attributes that affect authority, and how requests change them (RFC 7643, 7644).

Every other attribute is ignored, so that a deactivation never fails because of an unrelated one.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import Json, Label

ResourceKind = Literal["Users", "Groups"]

NAME_ATTRIBUTES = {"Users": "userName", "Groups": "displayName"}
RESOURCE_TYPES = {"Users": "User", "Groups": "Group"}
CORE_SCHEMA_PREFIX = "urn:ietf:params:scim:schemas:core:2.0:"
_MEMBER_FILTER_PATTERN = re.compile(r'members\[\s*value\s+eq\s+"([^"]*)"\s*\]', re.IGNORECASE)
_LABEL_ADAPTER: TypeAdapter[str] = TypeAdapter(Label)


def validate_label(value: Json, attribute: str) -> str:
    try:
        return _LABEL_ADAPTER.validate_python(value)
    except ValidationError:
        raise RefusalError(
            ErrorCode.MALFORMED, f"`{attribute}` must be a text of 1 to 255 characters"
        ) from None


def _lowercase_keys(value: Json) -> dict[str, Json]:
    if not isinstance(value, dict):
        raise RefusalError(ErrorCode.MALFORMED, "expected a JSON object")
    return {name.lower(): item for name, item in value.items()}


def _parse_member_ids(value: Json) -> set[str]:
    if value is None:
        return set()
    members = value if isinstance(value, list) else [value]
    return {
        validate_label(_lowercase_keys(member).get("value"), "members.value") for member in members
    }


def _parse_active(value: Json) -> bool:
    # Microsoft Entra sends the string "False".
    text = str(value).lower()
    if text not in ("true", "false"):
        raise RefusalError(ErrorCode.MALFORMED, "`active` must be true or false")
    return text == "true"


@dataclass
class ScimResource:
    """A SCIM user or group.

    A group is loaded without its members. `member_ids` holds the users whom a request adds, and
    `removed_member_ids` those whom it removes, whether or not they were members. With
    `replaces_members`, the request also removes everyone else.
    """

    kind: ResourceKind
    id: str
    name: str = ""
    external_id: str | None = None
    is_active: bool = True
    member_ids: set[str] = field(default_factory=set)
    removed_member_ids: set[str] = field(default_factory=set)
    replaces_members: bool = False
    is_deleted: bool = False

    @property
    def _schema(self) -> str:
        return CORE_SCHEMA_PREFIX + RESOURCE_TYPES[self.kind]

    def replace(self, document: Json) -> None:
        """Apply the body of a POST or PUT. An absent `active` or `externalId` keeps its value."""
        self.name = ""
        self._remove_all_members()
        for path, value in _lowercase_keys(document).items():
            self._apply_operation("replace", path, value)
        validate_label(self.name, NAME_ATTRIBUTES[self.kind])

    def apply_patch(self, document: Json) -> None:
        """Apply the operations in the body of a PATCH, in their order."""
        operations = _lowercase_keys(document).get("operations")
        if not isinstance(operations, list):
            raise RefusalError(ErrorCode.MALFORMED, "a patch needs `Operations`")
        for raw_operation in operations:
            fields = _lowercase_keys(raw_operation)
            operation = str(fields.get("op")).lower()
            if operation not in ("add", "replace", "remove"):
                raise RefusalError(ErrorCode.MALFORMED, "`op` must be add, replace or remove")
            if fields.get("path"):
                values_by_path = {str(fields["path"]): fields.get("value")}
            else:
                values_by_path = _lowercase_keys(fields.get("value"))
            for path, value in values_by_path.items():
                self._apply_operation(operation, path, value)

    def mark_deleted(self) -> None:
        """Apply a DELETE."""
        self.is_deleted = True

    def to_document(self, member_ids: Iterable[str] | None) -> Json:
        """Return the SCIM representation. A group's has `members` unless `member_ids` is None."""
        document: dict[str, Json] = {
            "schemas": [self._schema],
            "id": self.id,
            NAME_ATTRIBUTES[self.kind]: self.name,
        }
        if self.external_id:
            document["externalId"] = self.external_id
        if self.kind == "Users":
            document["active"] = self.is_active
        elif member_ids is not None:
            document["members"] = [{"value": member_id} for member_id in sorted(member_ids)]
        document["meta"] = {"resourceType": RESOURCE_TYPES[self.kind]}
        return document

    def _apply_operation(self, operation: str, path: str, value: Json) -> None:
        attribute = path.lower().removeprefix(f"{self._schema}:".lower())
        name_attribute = NAME_ATTRIBUTES[self.kind]
        if attribute == name_attribute.lower():
            self.name = validate_label(value, name_attribute)
        elif attribute == "externalid":
            is_cleared = operation == "remove" or value is None
            self.external_id = None if is_cleared else validate_label(value, "externalId")
        elif attribute == "active" and self.kind == "Users":
            self.is_active = operation != "remove" and _parse_active(value)
        elif attribute.startswith("members") and self.kind == "Groups":
            self._apply_member_operation(operation, path, value)

    def _apply_member_operation(self, operation: str, path: str, value: Json) -> None:
        member_filter = _MEMBER_FILTER_PATTERN.search(path)
        if member_filter and operation == "remove":
            self._remove_members({member_filter[1]})
        elif not path.lower().endswith("members"):
            detail = 'the only filter on members is `value eq "<id>"`, to remove one'
            raise RefusalError(ErrorCode.MALFORMED, detail)
        elif operation == "remove" and value is None:
            self._remove_all_members()
        elif operation == "remove":
            self._remove_members(_parse_member_ids(value))
        elif operation == "add":
            self._add_members(_parse_member_ids(value))
        else:
            self._remove_all_members()
            self._add_members(_parse_member_ids(value))

    def _add_members(self, member_ids: set[str]) -> None:
        self.member_ids |= member_ids
        self.removed_member_ids -= member_ids

    def _remove_members(self, member_ids: set[str]) -> None:
        self.removed_member_ids |= member_ids
        self.member_ids -= member_ids

    def _remove_all_members(self) -> None:
        self.replaces_members = True
        self._remove_members(set(self.member_ids))
