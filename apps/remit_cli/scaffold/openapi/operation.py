"""One operation, with everything that it inherits from its path and its document."""

from dataclasses import dataclass

from remit_cli.scaffold.references import follow_references
from remit_contracts.types import Json


@dataclass
class Operation:
    """An operation in the terms of OpenAPI 3.

    Attributes:
        definition: The Operation Object, with its effective `servers` and `security`.
        parameters: Its own parameters and those of its path, with their references followed.
    """

    method: str
    path: str
    definition: dict[str, Json]
    parameters: list[dict[str, Json]]

    @property
    def label(self) -> str:
        """What messages call this operation."""
        return f"{self.method.upper()} {self.path}"


def read_operation(method: str, path: str, path_item: Json, document: Json) -> Operation:
    """Return the operation for `method`. Its settings override its path's and its document's."""
    definition = follow_references(path_item[method], document)
    parameters = {}
    for owner in (path_item, definition):
        for declaration in owner.get("parameters") or ():
            parameter = follow_references(declaration, document)
            parameter["name"] = name = str(parameter["name"])
            location = parameter["in"]
            parameters[location, name.lower() if location == "header" else name] = parameter
    definition["servers"] = definition.get("servers") or path_item.get("servers") or []
    definition.setdefault("security", document.get("security"))
    return Operation(method, path, definition, list(parameters.values()))
