"""A service's signing key and trusted keys. They are reloaded, so that a rotation stops nothing."""

from pathlib import Path

from remit_contracts.keys import SigningKey, Trust, get_next_key_file_path
from remit_contracts.types import ServiceName
from remit_runtime.clock import Clock
from remit_runtime.errors import ConfigurationError


class Keyring:
    """Holds `key` and `trust`. It raises `ConfigurationError` if their files do not agree."""

    def __init__(
        self, service_name: ServiceName, key_file: Path, trust_file: Path, clock: Clock
    ) -> None:
        self._service_name = service_name
        self._key_file = key_file
        self._trust_file = trust_file
        self._clock = clock
        self._key_states: list[object] = []
        self.reload_keys()

    def reload_keys(self) -> bool:
        """Read both files again, and return whether what is trusted has changed.

        The next key signs from the time that the trust file gives it, when every service knows it.
        """
        key_paths = (get_next_key_file_path(self._key_file), self._key_file)
        try:
            trust = Trust.model_validate_json(self._trust_file.read_text("utf-8-sig"))
            keys = [SigningKey.load(path) for path in key_paths if path.exists()]
        except OSError, ValueError, TypeError:
            raise ConfigurationError(
                f"{self._trust_file} or {self._key_file} is not as `remit setup` wrote it"
            ) from None
        current_time = self._clock()
        started_ids = {
            key.x for key in trust.keys if key.since is None or key.since <= current_time
        }
        usable_ids = started_ids.intersection(trust.get_active_key_ids(self._service_name))
        usable_keys = [key for key in keys if key.id in usable_ids]
        if not usable_keys:
            raise ConfigurationError(
                f"{self._trust_file} does not list {self._key_file} "
                f"as a key of {self._service_name}"
            )
        self.trust = trust
        self.key = usable_keys[0]
        previous_states = self._key_states
        self._key_states = [(key, key.is_accepted(current_time)) for key in trust.keys]
        return self._key_states != previous_states
