"""How Remit authenticates to other systems. Only the names of secrets are configured."""

from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from remit_contracts.http_types import Header, Url
from remit_contracts.identity import GRANT_ISSUER, Subject
from remit_contracts.types import Label, Model, Name


class Basic(Model):
    """HTTP Basic credentials. `password` and `user_secret` are the names of secrets.

    `user_secret` is for a system that takes its API key as the user. The password may then be
    absent.
    """

    user: Annotated[str, StringConstraints(pattern=r"^[^:\x00-\x1f]{1,255}$")] | None = None
    user_secret: Name | None = None
    password: Name | None = None

    @model_validator(mode="after")
    def _check_user(self) -> Self:
        if (self.user is None) == (self.user_secret is None):
            raise ValueError("give exactly one of `user` and `user_secret`")
        if self.user and not self.password:
            raise ValueError("give `password`, or name the API key in `user_secret`")
        return self


class Assertion(Model):
    """How to sign a JWT for a token endpoint (RFC 7523).

    `key` names a secret that holds a private key in PEM. By default, `algorithm` follows from the
    key, `issuer` is the client's id, and `audience` is the token endpoint's URL.
    """

    key: Name
    key_id: Label | None = None
    algorithm: Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"] | None = None
    issuer: Label | None = None
    audience: Label | None = None


class OAuthClient(Model):
    """An OAuth client. It authenticates with `secret`, as `auth_method` says, or with a JWT."""

    token_url: Url
    client_id: Label
    secret: Name | None = None
    auth_method: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic"
    private_key_jwt: Assertion | None = None
    scope: Label | None = None
    audience: Label | None = None
    resource: Label | None = None

    @model_validator(mode="after")
    def _check_authentication(self) -> Self:
        if self.secret and self.private_key_jwt:
            raise ValueError("give only one of `secret` and `private_key_jwt`")
        if self.auth_method == "client_secret_post" and not self.secret:
            raise ValueError("`client_secret_post` needs `secret`")
        return self


class ApiKey(Model):
    """A secret that is sent verbatim, in the named header or query parameter."""

    secret: Name
    header: Header | None = None
    query: Label | None = None

    @model_validator(mode="after")
    def _check_location(self) -> Self:
        if (self.header is None) == (self.query is None):
            raise ValueError("give exactly one of `header` and `query`")
        return self


class Credential(Model):
    """How Remit authenticates to a system.

    `bearer` and `client_certificate` hold the names of secrets, which each service reads from its
    own directory. The latter is a certificate chain with its private key, in PEM.
    """

    bearer: Name | None = None
    basic: Basic | None = None
    oauth: OAuthClient | None = None
    api_key: ApiKey | None = None
    client_certificate: Name | None = None

    @model_validator(mode="after")
    def _check_schemes(self) -> Self:
        scheme_count = sum(kind is not None for kind in (self.bearer, self.basic, self.oauth))
        if scheme_count > 1 or not (scheme_count or self.api_key or self.client_certificate):
            raise ValueError(
                "give one of `bearer`, `basic` and `oauth`, or `api_key`, or `client_certificate`; "
                "the last two can be added to any other"
            )
        oauth = self.oauth
        if oauth and not (oauth.secret or oauth.private_key_jwt or self.client_certificate):
            raise ValueError("`oauth` needs `secret`, `private_key_jwt` or a `client_certificate`")
        return self


class OnBehalfOf(Model):
    """How the executor obtains a token for an action's subject, by signing `assertion`.

    Attributes:
        people_of: The issuer in `sign_in` whose people the token endpoint knows by their ids.
        grant_type: RFC 7523 section 2.1, or RFC 8693 with the assertion as `subject_token`.
        grants: For each grant that may use the system, the account that it acts as.
    """

    people_of: Label
    oauth: OAuthClient
    assertion: Assertion
    grant_type: Literal["jwt_bearer", "token_exchange"] = "jwt_bearer"
    grants: dict[Name, Label] = {}
    api_key: ApiKey | None = None
    client_certificate: Name | None = None

    def find_account(self, subject: Subject) -> str | None:
        """Return the id by which the token endpoint knows `subject`, or None if it has none."""
        if subject.issuer == GRANT_ISSUER:
            return self.grants.get(subject.id)
        return subject.id if subject.issuer == self.people_of else None
