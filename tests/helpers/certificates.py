"""Private keys in PEM, and a loopback HTTPS server that records what reaches it."""

import ssl
from contextlib import asynccontextmanager

from aiohttp import web
from cryptography.hazmat.primitives import serialization


def encode_private_key(private_key):
    """Return `private_key` as unencrypted PEM text."""
    return private_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


@asynccontextmanager
async def serve_https(authority, host_name, *, asks_for_certificate=False):
    """Yield the port of a server for `host_name`, and the list of its requests."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host_name).configure_cert(context)
    if asks_for_certificate:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_OPTIONAL
    requests = []

    async def handle_request(request):
        requests.append(request)
        certificate = request.transport.get_extra_info("peercert") or {}
        names = [name for _, name in certificate.get("subjectAltName", ())]
        return web.json_response({"client": names, "access_token": "bound-token"})

    runner = web.ServerRunner(web.Server(handle_request))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    try:
        yield runner.addresses[0][1], requests
    finally:
        await runner.cleanup()
