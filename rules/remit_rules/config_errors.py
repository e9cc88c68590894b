"""Collects the errors in a tenant's configuration, with the checks that its sections share."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from pydantic import ValidationError

from remit_contracts import limits
from remit_contracts.api_schemas import ConfigError
from remit_contracts.field_types import Field
from remit_contracts.suggestions import describe_choices
from remit_contracts.types import Json
from remit_rules.json_values import JsonPath
from remit_rules.normalization import FieldValidationError, normalize_value
from remit_rules.patterns.matcher import PatternMatcher
from remit_rules.schema_errors import describe_schema_errors
from remit_rules.templates import iterate_placeholders


def _get_placeholder_root(placeholder: str) -> str:
    """Return the value that a placeholder reads: `params.order` for `params.order.id`."""
    segment_count = 2 if placeholder.startswith(("params.", "facts.")) else 1
    return ".".join(placeholder.split(".")[:segment_count])


class ErrorCollector:
    """A list of configuration errors, each with the path of its setting."""

    def __init__(self) -> None:
        self.errors: list[ConfigError] = []
        self.pattern_matcher = PatternMatcher(limits.TENANT_PATTERN_STEPS)

    def add_error(self, path: JsonPath, message: str) -> None:
        """Record an error in the setting at `path`."""
        self.errors.append(ConfigError(place=list(path), message=message))

    @contextmanager
    def capture_errors(self, path: JsonPath) -> Iterator[None]:
        """Suppress a `ValueError` from the block, and record it as an error under `path`."""
        try:
            yield
        except FieldValidationError as error:
            self.add_error((*path, *error.path), error.problem)
        except ValidationError as error:
            self.errors += describe_schema_errors(error, path)
        except ValueError as error:
            self.add_error(path, str(error))

    def check_references(
        self, path: JsonPath, names: Iterable[str | None], label: str, valid_names: Collection[str]
    ) -> None:
        """Record an error for each of `names` that is neither None nor in `valid_names`.

        `label` is the plural noun for `valid_names` in the message.
        """
        for name in names:
            if name is not None and name not in valid_names:
                choices = describe_choices(name, valid_names)
                self.add_error(path, f"`{name}` is not among the {label}: {choices}")

    def check_defaults(self, path: JsonPath, fields: Mapping[str, Field]) -> None:
        """Record an error for each default, at any depth, that does not match its field's type."""
        for name, field in fields.items():
            self.check_defaults((*path, name, "fields"), (field.element or field).fields)
            if field.default is not None:
                with self.capture_errors((*path, name, "default")):
                    normalize_value(field, field.default, lenient=True)

    def check_placeholders(
        self, path: JsonPath, template: Json, valid_names: Collection[str]
    ) -> None:
        """Record an error for each placeholder in `template` whose root is not in `valid_names`."""
        roots = map(_get_placeholder_root, iterate_placeholders(template))
        self.check_references(path, roots, "values that a template here can use", valid_names)
