"""Writes YAML for a person to edit."""

import io

lazy from ruamel.yaml import YAML
lazy from ruamel.yaml.scalarstring import DoubleQuotedScalarString

lazy from remit_contracts.types import Json

# Wide enough that the YAML writer does not fold a description.
_YAML_WIDTH_COLUMNS = 4096


def _quote_unusual_text(value: Json) -> Json:
    """Quote each text whose ends could be mistaken for characters left by pasting."""
    if isinstance(value, dict):
        return {_quote_unusual_text(key): _quote_unusual_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quote_unusual_text(item) for item in value]
    if isinstance(value, str) and not (value[:1] + value[-1:]).isascii():
        return DoubleQuotedScalarString(value)
    return value


def dump_yaml(document: Json) -> str:
    """Return `document` in block style, with its keys in their order.

    A repeated value is written in full, so that each occurrence can be edited separately.
    """
    writer = YAML()
    writer.width = _YAML_WIDTH_COLUMNS
    writer.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    buffer = io.StringIO()
    writer.dump(_quote_unusual_text(document), buffer)
    return buffer.getvalue()
