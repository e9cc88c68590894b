"""The output of `remit add`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class SettingChange:
    """A setting, with its value in the tenant's file and its value in the source."""

    setting: str
    current: str
    drafted: str


@dataclass
class AdditionReport:
    """What adding or refreshing a system does.

    Attributes:
        files: The tenant's files that change.
        changed: The settings that take the source's value.
        kept: The settings that keep the user's value, although the source's has changed.
        not_refreshed: The tools that stay as they are, because a parameter that the user edited is
            no longer in the source.
        missing: The tools that stay in the tenant, although the source no longer has them.
        left_out: The operations for which no tool could be drafted.
    """

    system: str
    files: list[Path] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    changed: list[SettingChange] = field(default_factory=list)
    kept: list[SettingChange] = field(default_factory=list)
    not_refreshed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def describe_changes(self) -> Iterator[str]:
        """Yield the lines of the report."""
        if self.added:
            yield f"Added to {self.system}: {', '.join(self.added)}."
        for change in self.changed:
            yield f"Changed {change.setting}: {change.current} → {change.drafted}"
        for change in self.kept:
            yield f"Kept your {change.setting}: {change.current}. The source has {change.drafted}"
        for name in self.not_refreshed:
            yield (
                f"Did not refresh {name}, because the source dropped a parameter that you edited. "
                "Remove that parameter, refresh, and repeat the edit where it now belongs."
            )
        if self.missing:
            yield f"No longer in the source, so remove them: {', '.join(self.missing)}."
        for operation in self.left_out:
            yield f"Left out {operation}."
        yield from self.notes
