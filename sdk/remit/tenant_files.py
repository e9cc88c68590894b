"""Reads a tenant's YAML and Cedar files, and gives their errors a file and a line."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from remit._extras import require_extra
from remit.errors import Refused, RemitError
from remit.source_files import SourceError, UnreadableFileError, YamlFile, read_text
from remit.tenant_variables import VariableResolver
from remit.tool_lists import ToolListExpander
from remit_contracts import limits
from remit_contracts.types import NAME, NAME_RULE_MESSAGE, Json
lazy from remit_contracts.api_schemas import ConfigError


class TenantInvalid(RemitError):
    """A tenant's files are invalid.

    The message has one line for each error, in the form `file:line: path: message`.
    """


def build_tenant_error(errors: Iterable[SourceError]) -> TenantInvalid:
    """Return the exception that lists `errors`."""
    return TenantInvalid("\n".join(map(str, errors)))


class TenantSource:
    """As much as can be read of a tenant's files, and the `errors` that reading them found.

    An unset variable is an error with `requires_variables`, and otherwise has a placeholder.
    Raises `UnreadableFileError` if the YAML file has no settings.
    """

    def __init__(self, path: Path | str, *, requires_variables: bool) -> None:
        require_extra("yaml", "remit.TenantFiles")
        self.path = Path(path) / "tenant.yaml" if Path(path).is_dir() else Path(path)
        resolver = VariableResolver()
        self._file = YamlFile(
            self.path, limits.TENANT_BYTES, resolve_variable=resolver.resolve_variable
        )
        self.variables = resolver.uses
        self.errors = self._file.errors
        if not isinstance(self._file.document, dict):
            message = "expected settings, such as `tenant: acme`; `remit init` writes an example"
            raise UnreadableFileError(SourceError(self.path, 1, (), message))
        self.document: dict[str, Json] = self._file.document
        self.document["policies"] = self._read_policies()
        for name, location, is_set in self.variables:
            if requires_variables and not is_set:
                self._file.add_error(location, f"the environment variable {name} is not set")
        self._expander = ToolListExpander(self.document)
        self._expander.expand_lists()
        self.errors += [self.locate_error(*error) for error in self._expander.errors]

    def _read_policies(self) -> dict[str, str]:
        policies = self.document.get("policies", [])
        if policies is None:
            return {}
        file_names = [policies] if isinstance(policies, str) else policies
        if not isinstance(file_names, list) or not all(
            isinstance(name, str) for name in file_names
        ):
            self._file.add_error(
                ("policies",), "list the Cedar files, such as `policies: [policies.cedar]`"
            )
            return {}
        texts = {}
        for name in file_names:
            try:
                texts[name] = read_text(self.path.parent / name, limits.TENANT_BYTES)
            except UnreadableFileError as unreadable:
                self.errors.append(unreadable.error)
        return texts

    def locate_error(self, location: Sequence[str | int], message: str) -> SourceError:
        """Return an error with the file and line of `location`, which is a `ConfigError.place`."""
        match location:
            case ["policies", file_name, int(line_number)]:
                return SourceError(self.path.parent / str(file_name), line_number, (), message)
        for length in range(len(location), 0, -1):
            origin = self._expander.origins.get(tuple(location[:length]))
            if origin:
                line_number = self._file.find_line((*origin, *location[length:]))
                return SourceError(self.path, line_number, tuple(location), message)
        return self._file.build_error(location, message)


class TenantFiles:
    """A tenant's YAML file and the Cedar files that it lists.

    Pass it to `Person.plan` or `Person.apply`, which then report errors by file and line. The
    attribute `document` is the JSON document that the API takes, in which each `!env` variable and
    each list of tools is filled in. `variables` lists the settings that were read from variables.

    Args:
        path: The YAML file, or a directory that contains `tenant.yaml`.

    Raises:
        TenantInvalid: A file cannot be read or parsed.
    """

    def __init__(self, path: Path | str) -> None:
        try:
            self._source = TenantSource(path, requires_variables=True)
        except UnreadableFileError as unreadable:
            raise build_tenant_error([unreadable.error]) from None
        if self._source.errors:
            raise build_tenant_error(self._source.errors)
        self.path = self._source.path
        self.variables = self._source.variables
        self.document: dict[str, Json] = self._source.document

    @property
    def tenant(self) -> str:
        """The tenant's name. Raises `TenantInvalid` if it is missing or invalid."""
        name = self.document.get("tenant")
        if not isinstance(name, str | int):
            problem = "is missing; give the tenant's name"
        elif not re.fullmatch(NAME, str(name)):
            problem = NAME_RULE_MESSAGE
        else:
            return str(name)
        raise build_tenant_error([self._source.locate_error(("tenant",), problem)])

    def build_invalid_error(self, mistakes: Sequence[ConfigError]) -> TenantInvalid:
        """Return an exception that gives the file and line of each of `Refused.mistakes`."""
        return build_tenant_error(
            self._source.locate_error(error.place, error.message) for error in mistakes
        )


@contextmanager
def add_source_locations(config: object) -> Iterator[None]:
    """Convert a `Refused` about a `TenantFiles` to a `TenantInvalid` with files and lines."""
    try:
        yield
    except Refused as refused:
        if refused.mistakes and isinstance(config, TenantFiles):
            raise config.build_invalid_error(refused.mistakes) from None
        raise
