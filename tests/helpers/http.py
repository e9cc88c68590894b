"""Call a stack's services without the SDK."""

import httpx

REQUEST_TIMEOUT_S = 40


def send_http_request(stack, service, method, path, token=None, **options):
    """Send one request to `service`, with `token` as the bearer token if there is one."""
    headers = dict(options.pop("headers", {}))
    if token:
        headers["Authorization"] = f"Bearer {token}"
    url = stack.endpoints.get_url(service) + path
    with httpx.Client(verify=False, timeout=REQUEST_TIMEOUT_S) as client:
        return client.request(method, url, headers=headers, **options)
