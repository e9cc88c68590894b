"""Downloads missing programs into a cache.

A cache entry is used only after it has been downloaded completely and verified.
"""

import asyncio
import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path

import httpx
import platformdirs
from filelock import FileLock
from rich.console import Console
from rich.progress import Progress
lazy import rattler
lazy from jgo.constants import MAVEN_CENTRAL_URL

from remit import RemitError

_MAX_DOWNLOAD_ATTEMPTS = 3
_MAX_CONCURRENT_DOWNLOADS = 6
_DOWNLOAD_TIMEOUT_S = 60
_CACHE_KEY_CHARACTERS = 12


class StackError(RemitError):
    """An operation on the local stack failed. The message gives the remedy."""


def get_cache_directory() -> Path:
    """Return the download cache's directory, and create it if necessary."""
    # Under root, PostgreSQL runs as an unprivileged user, who cannot read root's home directory.
    is_root = os.geteuid() == 0
    default_path = "/var/cache/remit" if is_root else platformdirs.user_cache_dir("remit")
    directory = Path(os.environ.get("REMIT_CACHE") or default_path).absolute()
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def download_kafka_jars(lock_text: str | None = None) -> Path:
    """Download Apache Kafka's jars unless they are cached, and return their directory.

    `lock_text` has a line `<sha256>  <group>:<artifact>:<version>` for each jar. The default is the
    content of `kafka.lock`.
    """
    lock_text = lock_text or (resources.files("remit_stack") / "kafka.lock").read_text()
    cache_key = hashlib.sha256(lock_text.encode()).hexdigest()[:_CACHE_KEY_CHARACTERS]
    jar_directory = get_cache_directory() / f"kafka-{cache_key}"
    with FileLock(f"{jar_directory}.lock"):
        if jar_directory.exists():
            return jar_directory
        temporary_directory = jar_directory.with_suffix(".part")
        temporary_directory.mkdir(exist_ok=True)
        try:
            _download_jars(lock_text, temporary_directory)
            temporary_directory.rename(jar_directory)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
    return jar_directory


def download_maven_artifact(
    coordinates: str, extension: str, expected_sha256: str, output_file: Path
) -> None:
    """Download and verify the file of `coordinates`, which is `<group>:<artifact>:<version>`."""
    with httpx.Client(follow_redirects=True, timeout=_DOWNLOAD_TIMEOUT_S) as client:
        _download_file(
            client, _build_artifact_url(coordinates, extension), expected_sha256, output_file
        )


def _build_artifact_url(coordinates: str, extension: str) -> str:
    repository_url = (os.environ.get("REMIT_MAVEN_MIRROR") or MAVEN_CENTRAL_URL).rstrip("/")
    group, artifact, version = coordinates.split(":")
    file_name = f"{artifact}-{version}.{extension}"
    return f"{repository_url}/{group.replace('.', '/')}/{artifact}/{version}/{file_name}"


def _download_jars(lock_text: str, output_directory: Path) -> None:
    with (
        httpx.Client(follow_redirects=True, timeout=_DOWNLOAD_TIMEOUT_S) as client,
        ThreadPoolExecutor(_MAX_CONCURRENT_DOWNLOADS) as pool,
        Progress(console=Console(stderr=True)) as progress,
    ):
        futures = []
        for line in lock_text.splitlines():
            expected_sha256, coordinates = line.split()
            url = _build_artifact_url(coordinates, "jar")
            output_file = output_directory / url.rpartition("/")[2]
            futures.append(pool.submit(_download_file, client, url, expected_sha256, output_file))
        try:
            for future in progress.track(futures, description="Downloading Apache Kafka"):
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _download_file(client: httpx.Client, url: str, expected_sha256: str, output_file: Path) -> None:
    for attempt in range(1, _MAX_DOWNLOAD_ATTEMPTS + 1):
        try:
            content = client.get(url).raise_for_status().content
            break
        except httpx.HTTPError as error:
            if attempt == _MAX_DOWNLOAD_ATTEMPTS:
                raise StackError(
                    f"could not download {output_file.name} ({_describe_http_error(error)}). "
                    "Check the network and run this again, "
                    "or set REMIT_MAVEN_MIRROR to a Maven repository that you can reach."
                ) from None
    if hashlib.sha256(content).hexdigest() != expected_sha256:
        raise StackError(
            f"{output_file.name} does not match its pinned SHA-256, so nothing was installed. "
            "Run this again; if it happens twice, a proxy or mirror is altering it: "
            "set REMIT_MAVEN_MIRROR to another."
        )
    output_file.write_bytes(content)


def _describe_http_error(error: httpx.HTTPError) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return str(error.response.status_code)
    return type(error).__name__


def install_conda_package(name: str, major_version: int) -> Path:
    """Install a conda-forge package unless it is cached, and return its prefix directory.

    Installed files contain their own absolute path, so they cannot be staged and then renamed.
    A marker file records that the installation is complete.
    """
    prefix = get_cache_directory() / f"{name}-{major_version}"
    marker_file = prefix / "installed"
    with FileLock(f"{prefix}.lock"):
        if marker_file.exists():
            return prefix
        shutil.rmtree(prefix, ignore_errors=True)
        Console(stderr=True).print(f"Installing {name} {major_version} from conda-forge")
        try:
            asyncio.run(_solve_and_install(f"{name} {major_version}.*", prefix))
        except Exception as error:
            shutil.rmtree(prefix, ignore_errors=True)
            cause = str(error).splitlines()[0]
            raise StackError(
                f"could not install {name} {major_version} from conda-forge ({cause}). "
                "Install it yourself, or set REMIT_CONDA_MIRROR to the URL of a conda-forge "
                "mirror, and run this again."
            ) from None
        marker_file.touch()
    return prefix


async def _solve_and_install(match_spec: str, prefix: Path) -> None:
    channel = rattler.Channel(os.environ.get("REMIT_CONDA_MIRROR") or "conda-forge")
    gateway = rattler.Gateway(cache_dir=prefix.parent / "conda-index")
    records = await rattler.solve(
        [channel], [match_spec], gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(
        records, prefix, cache_dir=prefix.parent / "conda-packages", show_progress=True
    )
