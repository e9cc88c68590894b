"""Derives the digests by which an action is found from its business values.

A value can be guessed from its digest, so the transaction that erases the one deletes the other.
"""

from collections.abc import Iterable
from hashlib import blake2b

from remit_contracts.disclosures import Disclosures
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_rules.canonical_form import fold_canonical

MAX_KEYS_PER_ACTION = 32
_DIGEST_BYTES = 8


def list_designated_params(tool: Tool) -> list[str]:
    """Return the names of the parameters whose values must come from a trusted source."""
    return [name for name, param in tool.params.items() if param.designated]


def list_key_texts(value: Json) -> list[str]:
    """Return the text of a string or a number, or of the first such items of a list."""
    items = value[:MAX_KEYS_PER_ACTION] if isinstance(value, list) else [value]
    return [str(item) for item in items if type(item) in (str, int)]


def compute_key_digest(tenant: str, text: str) -> int:
    """Return a signed 64-bit digest, which is equal for all spellings of `text`."""
    digest = blake2b(f"{tenant}/{fold_canonical(text)}".encode(), digest_size=_DIGEST_BYTES)
    return int.from_bytes(digest.digest(), signed=True)


def list_param_digests(tenant: str, param_names: Iterable[str], values: Disclosures) -> list[int]:
    """Return the first distinct digests of the parameters `param_names` in `values`."""
    digests = dict.fromkeys(
        compute_key_digest(tenant, text)
        for name in param_names
        for text in list_key_texts(values.get(f"params.{name}"))
    )
    return list(digests)[:MAX_KEYS_PER_ACTION]


def list_key_digests(tenant: str, tool: Tool, values: Disclosures) -> list[int]:
    """Return the digests of an action's business key and of its designated parameters."""
    param_names = dict.fromkeys([*tool.business_key, *list_designated_params(tool)])
    return list_param_digests(tenant, param_names, values)
