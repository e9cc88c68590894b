"""The compressed list of tool names with which a large mandate fits in a token."""

import re
import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import Literal, Self

from pydantic import model_validator

from remit_contracts import limits
from remit_contracts.canonical_json import decode_base64url, encode_base64url
from remit_contracts.types import TOOL_NAME, Model

_SEPARATOR = " "
_TOOL_NAMES = re.compile(f"{TOOL_NAME}(?:{_SEPARATOR}{TOOL_NAME})*+".encode())


def join_tool_names(names: Iterable[str]) -> bytes:
    """Return the text that a `ToolSetDetail` compresses."""
    return _SEPARATOR.join(sorted(names)).encode()


class ToolSetDetail(Model):
    """Permissions without constraints for several tools, as an RFC 9396 authorization detail.

    `tools` is their names, separated by spaces, compressed with zlib and encoded in base64url.
    """

    type: Literal["remit_tool_set"]
    tools: str

    @classmethod
    def from_names(cls, names: Iterable[str]) -> Self:
        """Build the detail that permits each of `names`."""
        compressed = zlib.compress(join_tool_names(names))
        return cls(type="remit_tool_set", tools=encode_base64url(compressed))

    @cached_property
    def names(self) -> list[str]:
        """The names of the tools."""
        decompressor = zlib.decompressobj()
        try:
            # The SDK reads tokens that it has not verified, so the output is bounded.
            text = decompressor.decompress(
                decode_base64url(self.tools), limits.MANDATE_TOOL_NAME_BYTES + 1
            )
        except zlib.error:
            raise ValueError("`tools` is not compressed with zlib") from None
        if not decompressor.eof or not _TOOL_NAMES.fullmatch(text):
            raise ValueError("`tools` is not a list of tool names within MANDATE_TOOL_NAME_BYTES")
        return text.decode().split(_SEPARATOR)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        _ = self.names
        return self
