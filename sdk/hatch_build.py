"""Adds the files that the SDK's distributions need from elsewhere in the repository."""

from pathlib import Path
from typing import Any, override

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RepositoryFilesHook(BuildHookInterface[Any]):
    """Includes `remit_contracts` and the license, unless the source is an sdist, which has them."""

    @override
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source_directory = Path(self.root)
        if (source_directory / "PKG-INFO").exists():
            return
        repository = source_directory.parent
        build_data["force_include"] |= {
            str(repository / "contracts" / "remit_contracts"): "remit_contracts",
            str(repository / "LICENSE"): "remit/LICENSE",
        }
