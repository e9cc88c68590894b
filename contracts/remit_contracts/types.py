"""The model base class and the small types that every contract uses."""

import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

Json = Any
ServiceName = Literal["intent", "authority", "policy", "executor", "evidence", "revocation"]
SERVICES: tuple[ServiceName, ...] = get_args(ServiceName)

# Names that users choose never start with an underscore, so these two cannot collide with one.
PLATFORM = "_platform"
PERSON = "_person"

NAME = r"[a-z0-9][a-z0-9-]{0,62}"
NAME_RULE_MESSAGE = "use only lowercase letters, digits and hyphens"
Name = Annotated[str, StringConstraints(pattern=f"^{NAME}$")]
TenantName = Annotated[str, StringConstraints(pattern=f"^({NAME}|{PLATFORM})$")]
TOOL_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"
ToolName = Annotated[str, StringConstraints(pattern=f"^{TOOL_NAME}$")]
FieldName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,63}$")]
Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
PublicKey = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{42}[AEIMQUYcgkosw048]$")]
Label = Annotated[
    str, StringConstraints(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f]*$")
]
Text = Annotated[str, StringConstraints(max_length=4000, pattern=r"^[^\x00]*$")]
Amount = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,14}(\.[0-9]{1,4})?$")]
Duration = Annotated[str, StringConstraints(pattern=r"^[1-9][0-9]{0,3}(ms|s|m|h|d)$")]

_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Model(BaseModel):
    """The immutable base class of every contract.

    Unknown fields are rejected, because a reader must not ignore a restriction that it does not
    understand.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        serialize_by_alias=True,
        coerce_numbers_to_str=True,
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Replace each default `{}` or `[]` with a factory, since pydantic would deep-copy it."""
        super().__init_subclass__(**kwargs)
        for name, default in list(vars(cls).items()):
            if type(default) in (dict, list) and not default and not name.startswith("_"):
                factory = type(default)
                field = Field(default_factory=factory, json_schema_extra={"default": default})
                setattr(cls, name, field)

    def dump_without_defaults(self) -> Json:
        """Return JSON data without default values, so that adding a field changes no digest."""
        return self.model_dump(mode="json", exclude_defaults=True)


def get_current_time() -> datetime:
    """Return the current time in UTC."""
    return datetime.now(UTC)


def generate_id() -> str:
    """Return a new id: a 48-bit time in milliseconds followed by 80 random bits.

    Ids that are ordered by time keep index inserts local.
    """
    return build_timed_id(time.time_ns() // 1_000_000, os.urandom(10).hex())


def build_timed_id(time_ms: int, hex_digits: str) -> str:
    """Return the id that sorts at `time_ms`, and ends with the first 20 of `hex_digits`."""
    return f"{time_ms:012x}{hex_digits[:20]}"


@lru_cache(maxsize=1024)
def parse_duration(duration: str) -> timedelta:
    """Parse a valid `Duration`, such as `250ms` or `24h`."""
    unit = duration.lstrip("0123456789")
    return timedelta(seconds=int(duration.removesuffix(unit)) * _SECONDS_BY_UNIT[unit])


def format_first_error(error: ValidationError) -> str:
    """Describe the first error by its path and rule, omitting the value, which may be sensitive."""
    first_error = error.errors(include_input=False, include_url=False)[0]
    path = ".".join(str(part) for part in first_error["loc"])
    return f"{path}: {first_error['msg']}" if path else first_error["msg"]


# Letters and marks that Unicode classes as printable, but that render as blank.
BLANK_CHARACTER = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164"
    "\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def escape_invisible_characters(text: str, escape: Callable[[str], str]) -> str:
    """Replace each invisible, control or text-direction character with `escape(character)`."""
    if text.isprintable() and not BLANK_CHARACTER.search(text):
        return text
    return "".join(
        char if char.isprintable() and not BLANK_CHARACTER.match(char) else escape(char)
        for char in text
    )
