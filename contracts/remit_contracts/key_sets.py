"""An issuer's public keys, written into a configuration."""

from typing import Annotated

from pydantic import AfterValidator, Field

from remit_contracts.types import Json, Model

_MAX_KEY_COUNT = 16
_PRIVATE_MEMBERS = frozenset(("d", "p", "q", "dp", "dq", "qi", "oth", "k", "priv"))
_REQUIRED_MEMBERS_BY_TYPE = {"RSA": ("n", "e"), "EC": ("crv", "x", "y"), "OKP": ("crv", "x")}


def _check_public_key(key: dict[str, Json]) -> dict[str, Json]:
    if _PRIVATE_MEMBERS.intersection(key):
        raise ValueError("is a private or symmetric key; give only the issuer's public keys")
    required_members = _REQUIRED_MEMBERS_BY_TYPE.get(str(key.get("kty")))
    if not required_members or not all(isinstance(key.get(name), str) for name in required_members):
        raise ValueError("is not a complete JSON Web Key whose `kty` is RSA, EC or OKP")
    return key


class PublicKeySet(Model):
    """A JWK Set (RFC 7517, section 5), for an issuer from which Remit cannot fetch one."""

    keys: Annotated[
        list[Annotated[dict[str, Json], AfterValidator(_check_public_key)]],
        Field(min_length=1, max_length=_MAX_KEY_COUNT),
    ]
