"""Converts pydantic errors in a tenant's files to messages that name the cause and the remedy."""

import re
import unicodedata
from functools import cache
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from remit_contracts.api_schemas import ConfigError
from remit_contracts.http_types import Path, Url
from remit_contracts.suggestions import describe_choices, suggest_name
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.tool_lists import TOOL_LISTS_SETTING
from remit_contracts.types import (
    NAME_RULE_MESSAGE,
    Duration,
    FieldName,
    Label,
    Name,
    PublicKey,
    ToolName,
)
from remit_rules.json_values import JsonPath

_SEPARATED_DIGITS = re.compile(r"[0-9][,'’_\s][0-9]|\..*\.")  # noqa: RUF001
_AMOUNT_PATTERN_SUFFIX = r"(\.[0-9]{1,4})?$"
_CURRENCY_SYMBOL_CATEGORY = "Sc"
# The candidates come from every level of the file, so only a close match is a likely correction.
_MIN_SUGGESTION_SIMILARITY = 0.75
_MESSAGES_BY_PATTERN = {
    get_args(string_type)[1].pattern: message
    for string_type, message in (
        (Name, f"is not a name of up to 63 characters; {NAME_RULE_MESSAGE}"),
        (ToolName, "is not a tool's name; use only ASCII letters, digits, `_`, `.` and `-`"),
        (FieldName, "is not a field's name; use an ASCII letter, then letters, digits and `_`"),
        (Label, "has a line break, a tab or another control character"),
        (
            Duration,
            "is not a duration; write up to four digits and a unit: 500ms, 30s, 5m, 24h, 7d",
        ),
        (PublicKey, "is not a public key; `remit key` prints one"),
        (Url, "is not an http or https URL without a user, a fragment or a space"),
        (Path, "must start with `/`, and have no space, `?` or `#`; a query goes in `query`"),
    )
}


@cache
def _list_setting_names(root_model: type[BaseModel]) -> set[str]:
    schema = root_model.model_json_schema()
    models = (schema, *schema["$defs"].values())
    names = {name for model in models for name in model.get("properties", ())}
    return names | {TOOL_LISTS_SETTING} if root_model is TenantConfig else names


def _describe_invalid_amount(text: str) -> str:
    has_currency_symbol = _CURRENCY_SYMBOL_CATEGORY in map(unicodedata.category, text)
    if has_currency_symbol or re.search("[A-Za-z]{3}", text):
        return "has a currency sign or a word; write only the number, such as 500.00"
    if _SEPARATED_DIGITS.search(text):
        return (
            "has a thousands separator or a decimal comma; "
            "write only digits and a point, such as 1000.50"
        )
    return "is not a plain number with at most four decimal places, such as 1000.50"


def _describe_unknown_setting(name: str, root_model: type[BaseModel]) -> str:
    setting_names = _list_setting_names(root_model)
    suggestion = ""
    if name not in setting_names:
        suggestion = suggest_name(name, setting_names, min_similarity=_MIN_SUGGESTION_SIMILARITY)
    return f"is not a setting here; check its spelling and indentation{suggestion}"


def _describe_error(error: ErrorDetails, root_model: type[BaseModel]) -> str:
    if error["type"] == "missing":
        return "is missing"
    if error["type"] == "extra_forbidden":
        return _describe_unknown_setting(str(error["loc"][-1]), root_model)
    if error["type"] in ("enum", "literal_error"):
        choices = re.findall("'([^']*)'", error["ctx"]["expected"])
        if choices:
            value = str(error["input"])
            return f"`{value}` is not among the valid values: {describe_choices(value, choices)}"
    if error["type"] in ("model_type", "dict_type"):
        return "expected `name: value` entries here; check the indentation and the colons"
    failed_pattern = str(error.get("ctx", {}).get("pattern"))
    if failed_pattern.endswith(_AMOUNT_PATTERN_SUFFIX):
        return _describe_invalid_amount(str(error["input"]))
    return _MESSAGES_BY_PATTERN.get(failed_pattern) or error["msg"].removeprefix("Value error, ")


def describe_schema_errors(
    error: ValidationError, path: JsonPath = (), root_model: type[BaseModel] = TenantConfig
) -> list[ConfigError]:
    """Return one `ConfigError` for each entry of `error`, with `path` prepended to its location.

    `root_model` describes the whole file, and supplies the names that may be suggested.
    """
    return [
        ConfigError(place=[*path, *details["loc"]], message=_describe_error(details, root_model))
        for details in error.errors(include_url=False)
    ]
