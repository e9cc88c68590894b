"""Export signing keys for processes that a test starts."""

from cryptography.hazmat.primitives import serialization


def export_private_key_pem(key):
    """Return the private half of a `SigningKey` as unencrypted PKCS #8 PEM text."""
    pem = key._private_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return pem.decode()
