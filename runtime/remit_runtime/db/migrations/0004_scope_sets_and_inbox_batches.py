"""Gives a job one row, indexes each set of scope keys once, and deduplicates by sealed batch."""

from alembic import op

revision = "0004"
down_revision = "0003"

_MERGE_JOB_TABLES = """
    ALTER TABLE {name} ADD scope_set uuid, ADD disclosures text,
        SET (fillfactor = 100, toast_tuple_target = 8160);
    ALTER TABLE {name} ALTER disclosures SET STORAGE EXTERNAL, ALTER disclosures SET STATISTICS 0;
    UPDATE {name} SET disclosures = loads.disclosures, scope_set = {scope_set_id}
    FROM {name}_loads loads WHERE loads.id = {name}.id;
    INSERT INTO scope_sets SELECT {scope_set_id}, scopes FROM {name}_loads ON CONFLICT DO NOTHING;
    DROP TABLE {name}_loads;
    ALTER TABLE {name} ALTER scope_set SET NOT NULL, ALTER disclosures SET NOT NULL;
    CREATE INDEX ON {name} (scope_set);
"""
# Day 0, so that each is deleted as soon as nothing refers to it.
_SCOPE_SET_ID = (
    "('0000' || left(encode(sha256(convert_to(scopes::text, 'UTF8')), 'hex'), 28))::uuid"
)


def upgrade() -> None:
    op.execute("""
        -- A replica of an earlier release fails on the new tables until it is replaced. Without its
        -- dead-letter table it stops at the record, instead of skipping it.
        ALTER TABLE set_aside RENAME TO dead_letters;

        CREATE TABLE scope_sets (id uuid PRIMARY KEY, keys text[] COLLATE "C" NOT NULL);
        ALTER TABLE scope_sets ALTER keys SET STATISTICS 0;
        CREATE INDEX ON scope_sets USING gin (keys) WITH (gin_pending_list_limit = 256);

        CREATE TABLE inbox_batches (
            id uuid PRIMARY KEY,
            event_id uuid NOT NULL,
            handled bit varying NOT NULL
        ) WITH (fillfactor = 90);
        CREATE INDEX ON inbox_batches (event_id);

        CREATE FUNCTION merge_handled(stored bit varying, added bit varying) RETURNS bit varying
        LANGUAGE plpgsql AS $$
        BEGIN
            IF position(B'1' IN stored & added) > 0 THEN
                RAISE serialization_failure USING MESSAGE = 'another replica has handled the event';
            END IF;
            RETURN stored | added;
        END $$;

        -- These two are sent in one message with BEGIN, where only a function keeps its plan.
        CREATE FUNCTION read_inbox(
            batch_ids uuid[], first_event_id uuid, last_event_id uuid,
            OUT horizon text, OUT bits_by_batch text, OUT has_event_ids boolean
        ) LANGUAGE plpgsql STABLE AS $$
        BEGIN
            SELECT replace(event_id::text, '-', ''),
                (SELECT json_object_agg(replace(id::text, '-', ''), handled)::text
                 FROM inbox_batches WHERE id = ANY(batch_ids)),
                EXISTS (SELECT FROM inbox WHERE id BETWEEN first_event_id AND last_event_id)
            INTO STRICT horizon, bits_by_batch, has_event_ids FROM inbox_horizon;
        END $$;

        CREATE FUNCTION read_committed_versions(
            OUT directory bigint, OUT revocations bigint,
            OUT fence_directory bigint, OUT fence_revocations bigint, OUT fence_moved_at timestamptz
        ) LANGUAGE plpgsql STABLE AS $$
        BEGIN
            SELECT (SELECT coalesce(max(version), 0) FROM remit_authority.control_records),
                (SELECT coalesce(max(version), 0) FROM remit_revocation.control_records),
                fence.directory, fence.revocations, fence.moved_at
            INTO STRICT directory, revocations, fence_directory, fence_revocations, fence_moved_at
            FROM remit_executor.fence;
        END $$;
    """)
    for name in ("work", "letters"):
        op.execute(_MERGE_JOB_TABLES.format(name=name, scope_set_id=_SCOPE_SET_ID))
