"""Finds a service's definition by its name, importing only that service."""

from remit_contracts.types import ServiceName
from remit_runtime.definition import ServiceDefinition
lazy from remit_authority import app as authority
lazy from remit_evidence import app as evidence
lazy from remit_executor import app as executor
lazy from remit_intent import app as intent
lazy from remit_policy import app as policy
lazy from remit_revocation import app as revocation


def load_definition(service_name: ServiceName) -> ServiceDefinition:
    """Return the definition of `service_name`."""
    match service_name:
        case "authority":
            return authority.DEFINITION
        case "evidence":
            return evidence.DEFINITION
        case "executor":
            return executor.DEFINITION
        case "intent":
            return intent.DEFINITION
        case "policy":
            return policy.DEFINITION
        case "revocation":
            return revocation.DEFINITION
