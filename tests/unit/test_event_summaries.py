"""A step's summary agrees with the whole event, and malformed events are still refused."""

import json

import msgspec
import pytest

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events import parse_event
from remit_contracts.events.actions import ActionEvent, CommandIssued, DecisionMade
from remit_contracts.events.summaries import StepEnvelope, summarize_event
from tests.helpers.constants import ROOT

EVENTS = [
    entry["event"].encode()
    for path in sorted(ROOT.glob("tests/fixtures/format-1/*.bundle.json"))
    for entry in json.loads(path.read_text("utf-8"))["entries"]
]


def find_event(payload_class):
    return next(raw for raw in EVENTS if json.loads(raw)["type"] == payload_class.TYPE)


def assert_fields_match(summary, model):
    for name, value in msgspec.structs.asdict(summary).items():
        if isinstance(value, msgspec.Struct):
            assert_fields_match(value, getattr(model, name))
        else:
            assert value == getattr(model, name, None)


def test_every_step_is_summarized_and_any_other_event_is_parsed_whole():
    for raw in EVENTS:
        event = parse_event(raw)
        summary = summarize_event(raw)
        if isinstance(event.data, ActionEvent):
            assert isinstance(summary, StepEnvelope)
            assert_fields_match(summary, event)
        else:
            assert summary == event


@pytest.mark.parametrize(
    ("payload_class", "original", "replacement"),
    [
        (CommandIssued, b'"schemaversion":1', b'"schemaversion":2'),
        (CommandIssued, b'"action":"', b'"action":"x'),
        (CommandIssued, b'"tenant":"', b'"tenant":"/'),
        (CommandIssued, b'"type":"', b'"type":"x'),
        (CommandIssued, b'"verdict":"', b'"verdict":"\xff'),
        (CommandIssued, b'"state":', b'"reason":{},"state":'),
        (DecisionMade, b'"state":', b'"unknown":1,"state":'),
    ],
)
def test_a_malformed_step_is_refused(payload_class, original, replacement):
    with pytest.raises(RefusalError) as refusal:
        summarize_event(find_event(payload_class).replace(original, replacement, 1))
    assert refusal.value.code is ErrorCode.MALFORMED
