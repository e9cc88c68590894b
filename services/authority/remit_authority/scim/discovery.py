"""The documents in which a SCIM server describes itself (RFC 7643, sections 5 to 7)."""

from remit_authority.scim.resources import CORE_SCHEMA_PREFIX, NAME_ATTRIBUTES, RESOURCE_TYPES
from remit_contracts import limits
from remit_contracts.types import Json

SERVICE_PROVIDER_CONFIG = {
    "schemas": [f"{CORE_SCHEMA_PREFIX}ServiceProviderConfig"],
    "patch": {"supported": True},
    "bulk": {"supported": False, "maxOperations": 0, "maxPayloadSize": 0},
    "filter": {"supported": True, "maxResults": limits.PAGE_ROWS},
    "changePassword": {"supported": False},
    "sort": {"supported": False},
    "etag": {"supported": False},
    "authenticationSchemes": [
        {
            "type": "oauthbearertoken",
            "name": "Bearer token",
            "description": "The secret of a machine that has the power `provision`",
        }
    ],
}


def _describe_attribute(name: str, type_name: str, **characteristics: Json) -> Json:
    defaults = {
        "multiValued": False,
        "required": False,
        "mutability": "readWrite",
        "returned": "default",
    }
    return {"name": name, "type": type_name} | defaults | characteristics


def list_resource_types() -> list[Json]:
    """Return the description of each endpoint."""
    return [
        {
            "schemas": [f"{CORE_SCHEMA_PREFIX}ResourceType"],
            "id": name,
            "name": name,
            "endpoint": f"/{kind}",
            "schema": CORE_SCHEMA_PREFIX + name,
        }
        for kind, name in RESOURCE_TYPES.items()
    ]


def list_schemas() -> list[Json]:
    """Return each resource type's schema, with only the attributes that Remit stores."""
    member_id = _describe_attribute("value", "string", mutability="immutable")
    other_attributes = {
        "Users": _describe_attribute("active", "boolean"),
        "Groups": _describe_attribute(
            "members", "complex", multiValued=True, subAttributes=[member_id]
        ),
    }
    return [
        {
            "schemas": [f"{CORE_SCHEMA_PREFIX}Schema"],
            "id": CORE_SCHEMA_PREFIX + name,
            "name": name,
            "attributes": [
                _describe_attribute(
                    NAME_ATTRIBUTES[kind], "string", required=True, uniqueness="server"
                ),
                other_attributes[kind],
            ],
        }
        for kind, name in RESOURCE_TYPES.items()
    ]
