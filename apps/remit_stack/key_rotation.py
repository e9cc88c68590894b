"""Rotates a service's signing key.

Earlier keys stay in the trust file, so that the evidence that they signed still verifies.
"""

from datetime import datetime, timedelta
from pathlib import Path

from remit_contracts.keys import (
    Compromise,
    SigningKey,
    Trust,
    get_key_file_path,
    get_next_key_file_path,
    write_secret_file,
)
from remit_contracts.types import ServiceName, get_current_time
from remit_stack.downloads import StackError
from remit_stack.kubernetes import write_kustomization


def rotate_key(
    config_directory: Path,
    service: ServiceName,
    propagation_delay: timedelta,
    compromised_since: datetime | None,
) -> datetime:
    """Generate the next key of `service`, and return the time from which it signs with that key.

    `propagation_delay` is how long new files take to reach every replica. With `compromised_since`,
    each key that the service has used since that time is marked as compromised.
    """
    trust_file = config_directory / "trust.json"
    key_file = get_key_file_path(config_directory, service)
    if not (trust_file.exists() and key_file.exists()):
        raise StackError(f"{config_directory} does not hold what `remit setup` wrote")
    trust = Trust.model_validate_json(trust_file.read_bytes())
    activation_time = get_current_time() + propagation_delay

    service_keys = [key for key in trust.keys if key.service == service]
    latest_key = service_keys[-1]
    if latest_key.since and latest_key.since > get_current_time():
        raise StackError(
            f"the last rotation takes effect at {latest_key.since:%H:%M:%S} UTC; wait until then"
        )

    # If the previous rotation's key is still in the next-key file, make it the current key.
    next_key_file = get_next_key_file_path(key_file)
    if next_key_file.exists() and SigningKey.load(next_key_file).id == latest_key.x:
        next_key_file.replace(key_file)

    if compromised_since:
        # Records that the old key seals before `activation_time` still need time to reach Kafka.
        refused_from = activation_time + propagation_delay
        compromise = Compromise(since=compromised_since, refused_from=refused_from)
        trust = _mark_compromised_keys(trust, service, compromise)

    next_key = SigningKey.ensure(next_key_file)
    write_secret_file(trust_file, trust.with_key(service, next_key.id, activation_time).to_json())
    if (config_directory / "kustomization.yaml").exists():
        write_kustomization(config_directory)
    return activation_time


def _mark_compromised_keys(trust: Trust, service: ServiceName, compromise: Compromise) -> Trust:
    """Return `trust` with `compromise` on each key that `service` used after it began.

    A key that is already marked keeps its mark.
    """
    service_keys = [key for key in trust.keys if key.service == service]
    # A key is retired when its successor becomes active. The latest key has no successor.
    retirement_times = [successor.since for successor in service_keys[1:]] + [None]
    exposed_keys = [
        key
        for key, retired_at in zip(service_keys, retirement_times, strict=True)
        if retired_at is None or retired_at > compromise.since
    ]
    updated_keys = []
    for key in trust.keys:
        if key in exposed_keys and not key.compromised:
            updated_keys.append(key.model_copy(update={"compromised": compromise}))
        else:
            updated_keys.append(key)
    return Trust(version=1, keys=updated_keys)
