"""Finds Java and PostgreSQL on this machine, or else installs them from conda-forge."""

import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from remit_stack.downloads import install_conda_package

_MIN_JAVA_VERSION = 25
_MIN_POSTGRES_VERSION = 14
_DEFAULT_POSTGRES_VERSION = 18
_VERSION_COMMAND_TIMEOUT_S = 20
# Relative to the root directory.
_POSTGRES_BIN_PATTERNS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


def get_unprivileged_options() -> dict[str, Any]:
    """Return the `subprocess` options that drop root privileges, which PostgreSQL refuses."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def find_java() -> Path:
    """Return the path of a supported `java`, and install one if there is none."""
    if _may_use_system_programs():
        for java in _list_java_candidates():
            if _get_major_version(java) >= _MIN_JAVA_VERSION:
                return java
    return install_conda_package("openjdk", _MIN_JAVA_VERSION) / "bin" / "java"


def find_postgres(data_directory: Path) -> Path:
    """Return the `bin` directory of a suitable PostgreSQL, and install one if there is none.

    An existing `data_directory` can be opened only by the major version that created it.
    """
    version_file = data_directory / "PG_VERSION"
    required_version = int(version_file.read_text()) if version_file.exists() else None
    if _may_use_system_programs():
        for bin_directory in _list_postgres_candidates():
            if _is_suitable_postgres(bin_directory, required_version):
                return bin_directory
    version = required_version or _DEFAULT_POSTGRES_VERSION
    return install_conda_package("postgresql", version) / "bin"


def _may_use_system_programs() -> bool:
    return os.environ.get("REMIT_PROGRAMS") != "conda"


def _list_java_candidates() -> list[Path]:
    candidates = []
    java_on_path = shutil.which("java")
    if java_on_path:
        candidates.append(Path(java_on_path))
    java_home = os.environ.get("JAVA_HOME")
    if java_home:
        candidates.append(Path(java_home) / "bin" / "java")
    return candidates


def _list_postgres_candidates() -> list[Path]:
    candidates = []
    postgres_on_path = shutil.which("postgres")
    if postgres_on_path:
        candidates.append(Path(postgres_on_path).resolve().parent)
    for pattern in _POSTGRES_BIN_PATTERNS:
        candidates.extend(sorted(Path("/").glob(pattern), reverse=True))
    return candidates


def _is_suitable_postgres(bin_directory: Path, required_version: int | None) -> bool:
    version = _get_major_version(bin_directory / "initdb", **get_unprivileged_options())
    if not (bin_directory / "postgres").exists():
        return False
    if required_version:
        return version == required_version
    return version >= _MIN_POSTGRES_VERSION


def _get_major_version(executable: Path, **subprocess_options: Any) -> int:
    """Return the major version that `executable --version` prints, or 0 if that fails."""
    try:
        result = subprocess.run(
            [executable, "--version"],
            capture_output=True,
            text=True,
            timeout=_VERSION_COMMAND_TIMEOUT_S,
            cwd="/",
            **subprocess_options,
        )
    except OSError, subprocess.TimeoutExpired:
        return 0
    if result.returncode != 0:
        return 0
    match = re.search(r" (\d+)", result.stdout)
    return int(match[1]) if match else 0
