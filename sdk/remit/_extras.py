"""The SDK's optional dependencies."""

from importlib.util import find_spec

# The top-level modules that the SDK imports from each extra's packages.
MODULES_BY_EXTRA = {
    "aiohttp": ("aiohttp",),
    "bus": ("aiokafka", "pydantic_settings"),
    "yaml": ("ruamel",),
    "langgraph": ("langgraph", "langchain_core"),
    "a2a": ("a2a",),
    "pydantic-ai": ("pydantic_ai",),
    "openai-agents": ("agents",),
}


def has_extra(extra: str) -> bool:
    """Return whether the packages of `extra` are installed, without importing them."""
    return all(find_spec(module) for module in MODULES_BY_EXTRA[extra])


def require_extra(extra: str, feature: str) -> None:
    """Raise `ModuleNotFoundError` unless `extra`, which `feature` needs, is installed."""
    if not has_extra(extra):
        raise ModuleNotFoundError(
            f"{feature} needs the extra `{extra}`. In a clone of Remit, run "
            f'`pip install "./sdk[{extra}]"`, or `pip install ".[{extra}]"` if you installed '
            "the whole product"
        )
