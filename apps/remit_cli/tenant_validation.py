"""Validates a tenant's files without a server."""

from pathlib import Path
from typing import NamedTuple

from remit.source_files import SourceError, UnreadableFileError, drop_consequences
from remit.tenant_files import TenantFiles, TenantInvalid, TenantSource, build_tenant_error
from remit.tenant_variables import VariableUse
lazy from remit_contracts.tenant_config import TenantConfig
lazy from remit_rules.config_validation import InvalidConfigError, parse_tenant_config


class TenantValidation(NamedTuple):
    """The `errors` in a tenant's files, in order. `config` is None if there are any."""

    config: TenantConfig | None
    errors: list[SourceError]
    variables: list[VariableUse]


def validate_tenant_files(path: Path, *, requires_variables: bool = False) -> TenantValidation:
    """Read and validate the tenant at `path`, which is its YAML file or its directory."""
    try:
        source = TenantSource(path, requires_variables=requires_variables)
    except UnreadableFileError as unreadable:
        return TenantValidation(None, [unreadable.error], [])
    config = None
    errors = list(source.errors)
    try:
        config = parse_tenant_config(source.document)
    except InvalidConfigError as invalid:
        located_errors = [
            source.locate_error(error.place, error.message) for error in invalid.errors
        ]
        errors += drop_consequences(located_errors, source.errors)
    errors.sort(key=lambda error: (error.file != source.path, error.file, error.line or 0))
    return TenantValidation(None if errors else config, errors, source.variables)


def load_tenant_config(path: Path) -> TenantConfig:
    """Return the configuration at `path`, or raise `TenantInvalid` with all of its errors."""
    validation = validate_tenant_files(path)
    if validation.config is None:
        raise build_tenant_error(validation.errors)
    return validation.config


def load_tenant_files(path: Path) -> TenantFiles:
    """Return the files to send to a server. If they cannot be sent, raise all of their errors."""
    try:
        return TenantFiles(path)
    except TenantInvalid:
        validation = validate_tenant_files(path, requires_variables=True)
        raise build_tenant_error(validation.errors) from None
