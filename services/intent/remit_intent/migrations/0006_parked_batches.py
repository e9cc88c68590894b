"""Stores parked intents in compressed batches. Each intent that is parked now becomes a batch."""

import struct
from compression import zstd

from alembic import op
from sqlalchemy import text

revision = "0006"
down_revision = "0005"

_RECORD_HEADER = struct.Struct(">iqqI")
_SELECT_PAGE = text("""
    SELECT tenant, id, partition, record_offset, arrived_at, slot_count, body FROM parked_intents
    WHERE (tenant, id) > (:tenant, :id) ORDER BY tenant, id LIMIT 100""")
_INSERT_BATCH = text("""
    INSERT INTO parked_batches (id, tenant, arrived_at, intent_count, slot_count, body)
    VALUES (md5(gen_random_uuid()::text), :tenant, :arrived_at, 1, :slot_count, :body)""")


def upgrade() -> None:
    op.execute("""
        CREATE TABLE parked_batches (
            id text COLLATE "C" PRIMARY KEY,
            tenant text COLLATE "C" NOT NULL,
            position bigint GENERATED ALWAYS AS IDENTITY,
            arrived_at timestamptz NOT NULL,
            intent_count integer NOT NULL,
            slot_count integer NOT NULL,
            body bytea NOT NULL
        );
        ALTER TABLE parked_batches ALTER body SET STORAGE EXTERNAL;
        CREATE INDEX ON parked_batches (tenant, position);
        CREATE INDEX ON parked_batches (arrived_at);
    """)
    connection = op.get_bind()
    last_key = {"tenant": "", "id": 0}
    while rows := connection.execute(_SELECT_PAGE, last_key).mappings().all():
        batches = []
        for row in rows:
            value = row["body"].encode()
            time_ms = round(row["arrived_at"].timestamp() * 1000)
            header = _RECORD_HEADER.pack(
                row["partition"], row["record_offset"], time_ms, len(value)
            )
            batches.append({**row, "body": zstd.compress(header + value)})
        connection.execute(_INSERT_BATCH, batches)
        last_key = {"tenant": rows[-1]["tenant"], "id": rows[-1]["id"]}
    op.execute("DROP TABLE parked_intents")
