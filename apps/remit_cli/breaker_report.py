"""Reports open circuit breakers from a service's public metrics, which name no tenant."""

from collections.abc import Iterator

import httpx
lazy from prometheus_client.parser import text_string_to_metric_families

_GAUGE_NAME = "remit_open_breakers"
_REMEDIES = {
    "executor": "run `remit doctor executor` with its settings to name them",
    "policy": "search its log for `circuit breaker opened` to name them",
}


def find_open_breakers(client: httpx.Client, service_name: str, url: str) -> Iterator[str]:
    """Yield a problem if the service at `url` has stopped calling any business system."""
    if service_name not in _REMEDIES:
        return
    try:
        response = client.get(f"{url}/metrics").raise_for_status()
    except httpx.HTTPError as error:
        yield f"{service_name} does not serve its metrics ({type(error).__name__}); check its log"
        return
    for family in text_string_to_metric_families(response.text):
        if family.name == _GAUGE_NAME and family.samples[0].value:
            yield (
                f"{service_name} has an open circuit breaker for {family.samples[0].value:.0f} "
                f"business system(s), whose actions wait; {_REMEDIES[service_name]}"
            )
