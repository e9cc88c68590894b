"""The interface between `Stack` and the supervisor process: configuration and file names."""

from pathlib import Path

from remit_contracts.types import Model

# Files in the home directory that the supervisor writes and `Stack` reads.
PID_FILE_NAME = "pids.json"
ADMIN_SETTINGS_FILE_NAME = "admin.json"
FAILURE_FILE_NAME = "failure"


class Executables(Model):
    """The locations of the servers' programs. They are None for an external server."""

    java: Path | None = None
    kafka_jar_directory: Path | None = None
    postgres_bin_directory: Path | None = None


class StackConfig(Model):
    """What the supervisor runs, and the directory in which it stores all state.

    A stack with an `owner_pid` is temporary. When that process exits, the stack stops and its
    `home_directory` is deleted.
    """

    home_directory: Path
    executables: Executables
    replica_count: int = 1
    has_console: bool = True
    owner_pid: int | None = None
