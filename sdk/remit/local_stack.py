"""`REMIT_HOME`: the directory where the local stack stores its data, and clients find it."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

lazy import jwt
lazy import platformdirs

from remit.errors import NotConfigured
lazy from remit_contracts.identity import LOCAL_ISSUER
lazy from remit_contracts.keys import SigningKey

_SIGN_IN_TTL_S = 600


def get_setting(name: str, override: str | None = None) -> str:
    """Return `override`, or else the environment variable `name`, or raise `NotConfigured`."""
    value = override or os.environ.get(name)
    if not value:
        raise NotConfigured(f"set {name}")
    return value


@dataclass(frozen=True)
class Home:
    """The data directory of a local stack."""

    path: Path

    @classmethod
    def from_env(cls) -> Home:
        """Return the directory in `REMIT_HOME`, or else the user's data directory for Remit."""
        directory = os.environ.get("REMIT_HOME") or platformdirs.user_data_dir("remit")
        return cls(Path(directory).expanduser().absolute())

    @property
    def addresses_path(self) -> Path:
        """The file with the services' addresses. It exists while the stack is running."""
        return self.path / "stack.json"

    @property
    def trust_path(self) -> Path:
        """The file with the services' public keys."""
        return self.path / "trust.json"

    @property
    def sign_in_key_path(self) -> Path:
        """The file with the key that signs development tokens."""
        return self.path / "keys" / "local-sign-in.pem"

    @property
    def console_code_path(self) -> Path:
        """The file with the console's access code."""
        return self.path / "passwords" / "console"

    def get_agent_key_path(self, tenant: str, agent: str) -> Path:
        """Return the path of an agent's private key."""
        return self.path / "agents" / tenant / f"{agent}.pem"

    def get_secret_path(self, service: str, tenant: str, name: str) -> Path:
        """Return the path from which `service` reads a tenant's secret."""
        return self.path / "secrets" / service / f"{tenant}.{name}"

    def sign_in(self, name: str, groups: Sequence[str] = (), audience: str = "remit") -> str:
        """Return a development token for the person `name`.

        Anyone who can read the stack's directory can sign in as any person.
        """
        if not self.sign_in_key_path.exists():
            raise NotConfigured("there is no local stack; run `remit up`, or set REMIT_TOKEN")
        issued_at = int(time.time())
        claims = {
            "iss": LOCAL_ISSUER,
            "aud": audience,
            "sub": name,
            "groups": list(groups),
            "iat": issued_at,
            "exp": issued_at + _SIGN_IN_TTL_S,
        }
        return jwt.encode(claims, SigningKey.load(self.sign_in_key_path).for_jws)
