"""A backlog returns each parked intent once and in order, whatever its cache holds."""

import asyncio
import json
from contextlib import nullcontext
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from remit import SigningKey
from remit_contracts.intents import Intent
from remit_contracts.jws import sign_payload
from remit_intent.admission import parse_record
from remit_intent.backlog import store as store_module
from remit_intent.backlog.cache import ParkedBatchCache
from remit_intent.backlog.encoding import build_parked_record
from remit_intent.backlog.store import BacklogStore

NOW = datetime(2027, 1, 1, tzinfo=UTC)
INTENT_COUNT = 300
QUOTA = 50


class FakeRepository:
    """One tenant's parked batches, in their order."""

    def __init__(self):
        self.batches = {}
        self.bodies = {}
        self.load_count = 0

    async def insert_batch(self, connection, tenant, batch, arrived_at, body):
        self.batches[batch.id] = batch
        self.bodies[batch.id] = body

    async def list_oldest_batches(self, connection, tenant, slot_count):
        batches = []
        for batch in self.batches.values():
            if sum(earlier.slot_count for earlier in batches) < slot_count:
                batches.append(batch)
        return batches

    async def load_bodies(self, connection, batch_ids):
        self.load_count += len(batch_ids)
        return {batch_id: self.bodies[batch_id] for batch_id in batch_ids}

    async def save_remainders(self, connection, batches):
        for batch in batches:
            self.batches[batch.id] = batch
            if not batch.intent_count:
                del self.batches[batch.id]


@pytest.fixture
def repository(monkeypatch):
    repository = FakeRepository()
    monkeypatch.setattr(store_module, "repository", repository)
    return repository


@pytest.fixture(scope="module")
def records():
    key = SigningKey()
    parsed_records = []
    for offset in range(INTENT_COUNT):
        submission = {"intent": sign_payload(b"%d" % offset, Intent.TYP, key), "token": "é"}
        record = build_parked_record(3, offset, 1000 + offset, json.dumps(submission).encode())
        parsed_records.append(parse_record(record, NOW))
    return parsed_records


def create_store(records=(), **cache_options):
    """Return a store in which `records` have been parked."""
    store = BacklogStore(Mock(connect=nullcontext), lambda: NOW)
    store.cache = ParkedBatchCache(**cache_options)
    unit_of_work = Mock(after_commit=[])
    asyncio.run(store.append_intents(unit_of_work, "flood", list(records)))
    for callback in unit_of_work.after_commit:
        callback()
    return store


def load_intents(store):
    return asyncio.run(store.load_oldest_intents("flood", QUOTA))


def admit_intents(store):
    """Remove the oldest intents, and return their records."""
    intents = load_intents(store)
    asyncio.run(store.remove_intents(None, intents))
    return [parked.parsed for parked in intents]


def drain_backlog(store):
    return [parsed for batch in iter(lambda: admit_intents(store), []) for parsed in batch]


def test_a_cached_backlog_is_never_loaded(repository, records):
    assert drain_backlog(create_store(records)) == records
    assert repository.load_count == 0


@pytest.mark.parametrize("max_bytes", [0, 250_000])
def test_what_exceeds_the_cache_is_loaded(repository, records, max_bytes):
    assert drain_backlog(create_store(records, max_bytes=max_bytes)) == records
    assert repository.load_count > 0


@pytest.mark.usefixtures("repository")
def test_intents_whose_admission_failed_are_returned_again(records):
    store = create_store(records)
    assert len(load_intents(store)) == QUOTA
    assert drain_backlog(store) == records


@pytest.mark.usefixtures("repository")
def test_intents_that_another_replica_admitted_are_skipped(records):
    store = create_store(records)
    assert admit_intents(create_store()) == records[:QUOTA]
    assert drain_backlog(store) == records[QUOTA:]


def test_a_tenants_entries_are_freed_with_its_backlog(records):
    cache = ParkedBatchCache(max_bytes=2000)
    cache.add_records("first", "flood", records[:1])
    cache.add_records("second", "other", records[:1])
    assert cache.pop_records("second", 1) is None
    cache.retain_tenants({"other"})
    cache.add_records("second", "other", records[:1])
    assert cache.pop_records("first", 1) is None
    assert cache.pop_records("second", 1) == records[:1]
