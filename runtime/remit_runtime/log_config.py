"""Structured logs. They never hold a business value or a secret."""

import logging
import sys
import warnings

import structlog
from pydantic.warnings import UnsupportedFieldAttributeWarning

log = structlog.get_logger()

# The names that routes give to their body parameter.
_BODY_PARAMETER_NAMES = ("body", "scope")


def ignore_body_alias_warning() -> None:
    """Ignore pydantic's warning about the unused alias that FastAPI gives to a body parameter.

    FastAPI ignores it while it creates the parameter's validator. The contracts set `defer_build`,
    so their validators are built later, on the first request. Any other unused alias still warns.
    """
    for name in _BODY_PARAMETER_NAMES:
        message = f"The 'alias' attribute with value '{name}' "
        warnings.filterwarnings("ignore", message, UnsupportedFieldAttributeWarning)


def configure_logs(service_name: str) -> None:
    """Write this process's logs, and its libraries' warnings, to standard error as JSON lines."""
    shared_processors: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.contextvars.merge_contextvars,
    ]
    structlog.contextvars.bind_contextvars(service=service_name)
    structlog.configure(
        [*shared_processors, structlog.processors.JSONRenderer()],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared_processors, structlog.processors.format_exc_info],
            processor=structlog.processors.JSONRenderer(),
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    ignore_body_alias_warning()
