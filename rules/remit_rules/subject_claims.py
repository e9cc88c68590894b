"""Recognizes identity providers whose `sub` claim differs for each application.

With such a claim, one person would be several subjects.
"""

import re

_ENTRA_ISSUER = re.compile(
    r"https://([^/]+\.)?"
    r"(microsoftonline\.(com|us|cn)|windows\.net|ciamlogin\.com|chinacloudapi\.cn)(/.*)?",
    re.IGNORECASE,
)
# A custom domain is recognized by the path of its authorization server.
_OKTA_ISSUER = re.compile(
    r"https://([^/]+\.okta(preview|-emea|-gov)?\.com(/.*)?|[^/]+/oauth2/(default|aus\w{17}))",
    re.IGNORECASE,
)


def find_stable_subject_claim(issuer: str) -> str | None:
    """Return the claim to use instead of `sub`, or None if `issuer` is not known to need one."""
    if _ENTRA_ISSUER.fullmatch(issuer):
        return "oid"
    return "uid" if _OKTA_ISSUER.fullmatch(issuer) else None
