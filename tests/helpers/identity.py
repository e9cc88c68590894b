"""A mock OpenID provider, and the task that the tests of identity open."""

import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa


def open_refund_task(person):
    """Open the refund task for order o-77 as `person`, and return its mandate."""
    return person.open_task("refund", agent="operations", order="o-77")


class MockIssuer:
    """An OpenID provider that serves discovery and one signing key at a time."""

    def __init__(self, mock_server, algorithm="RS256", use="sig"):
        self.mock_server = mock_server
        self.url = mock_server.url
        self.algorithm = algorithm
        self.use = use
        self.key_number = 0
        mock_server.responses["/.well-known/openid-configuration"] = {
            "issuer": self.url,
            "jwks_uri": f"{self.url}/keys",
        }
        self.rotate_key()

    def rotate_key(self):
        """Replace the published signing key with a new one."""
        self.key_number += 1
        if self.algorithm == "RS256":
            self.key = rsa.generate_private_key(65537, 2048)
        else:
            self.key = ec.generate_private_key(ec.SECP256R1())
        public_jwk = jwt.get_algorithm_by_name(self.algorithm).to_jwk(
            self.key.public_key(), as_dict=True
        )
        self.mock_server.responses["/keys"] = {
            "keys": [public_jwk | {"kid": str(self.key_number), "use": self.use}]
        }

    def issue_token(self, sub="c-104", **claims):
        """Return a signed token. A claim that is set to None is left out."""
        now = int(time.time())
        claims = {
            "iss": self.url,
            "aud": "remit",
            "sub": sub,
            "groups": ["shoppers"],
            "iat": now,
            "exp": now + 600,
        } | claims
        return jwt.encode(
            {name: value for name, value in claims.items() if value is not None},
            jwt.Key.load(self.key, self.algorithm),
            headers={"kid": str(self.key_number)},
        )
