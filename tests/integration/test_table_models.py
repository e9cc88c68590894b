"""The SQLModel tables and the migrations describe the same schema."""

from importlib import import_module

import psycopg
import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from remit_contracts.types import SERVICES
from remit_runtime.db.tables import RuntimeTable
from remit_runtime.history.tables import HistoryTable

VERSION_TABLES = ("runtime_version", "service_version")


def list_differences(stack, service_name, metadata):
    def connect():
        return psycopg.connect(stack.database_admin, options=f"-csearch_path=remit_{service_name}")

    options = {"include_name": lambda name, *_: name not in VERSION_TABLES}
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=connect, poolclass=sqlalchemy.NullPool
    )
    with engine.connect() as connection:
        return compare_metadata(MigrationContext.configure(connection, opts=options), metadata)


@pytest.mark.parametrize("service_name", SERVICES)
def test_the_models_match_the_migrated_schema(stack, service_name):
    tables = import_module(f"remit_{service_name}.tables")
    service_metadata = getattr(tables, f"{service_name.title()}Table").metadata
    metadata = [RuntimeTable.metadata, service_metadata]
    if service_name == "executor":
        metadata.append(HistoryTable.metadata)

    differences = list_differences(stack, service_name, metadata)

    assert differences == []


def test_a_table_without_a_model_is_a_difference(stack):
    differences = list_differences(stack, "revocation", RuntimeTable.metadata)

    assert "remove_table" in [difference[0] for difference in differences]
