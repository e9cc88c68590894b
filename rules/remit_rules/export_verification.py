"""Verifies offline that an exported period of the evidence log is authentic and complete."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from remit_contracts import merkle
from remit_contracts.canonical_json import decode_base64url, parse_json
from remit_contracts.checkpoint import Checkpoint
from remit_contracts.error_codes import RefusalError
from remit_contracts.events import Event
from remit_contracts.events.envelope import verify_event
from remit_contracts.events.governance import ClockMarked
from remit_contracts.evidence_schemas import ExportHeader, ExportLine
from remit_contracts.jws import get_signer_key_id
from remit_contracts.keys import Trust
from remit_rules.bundle_verification import VerificationError


def _get_clock_mark_time(event: Event[Any] | None) -> datetime | None:
    """Return the time in a `ClockMarked` event, or None for any other event."""
    return event.data.at if event and isinstance(event.data, ClockMarked) else None


def _check_period(
    header: ExportHeader, first_event: Event[Any] | None, last_event: Event[Any] | None
) -> None:
    """Require a clock mark beyond each end of the period, unless the log itself ends there."""
    if header.start:
        start_time = _get_clock_mark_time(first_event)
        if start_time is None or start_time > header.since:
            raise VerificationError("it begins after the start of its period")
    if not header.to_the_end:
        end_time = _get_clock_mark_time(last_event)
        if end_time is None or end_time < header.until:
            raise VerificationError("it stops before the end of its period")


def verify_export(lines: Iterator[bytes], trust: Trust) -> tuple[ExportHeader, Checkpoint]:
    """Verify an export and return its header and checkpoint, or raise `VerificationError`.

    Every seal must be valid, the entries must reproduce the checkpoint's Merkle root, and clock
    marks must enclose the period.
    """
    line_number = 1
    first_event = None
    last_event = None
    key_ids = trust.get_all_key_ids("evidence")
    try:
        signed_header = str(parse_json(next(lines, b""))["header"])
        header = ExportHeader.verify(signed_header, key_ids)
        trust.check_not_compromised(get_signer_key_id(signed_header), header.at)
        checkpoint = Checkpoint.verify(header.checkpoint, header.tenant, key_ids)
        # The roots of the complete subtrees that cover the entries before the export.
        frontier = [decode_base64url(subtree_root) for subtree_root in header.before]
        tree_size = header.start
        for line in lines:
            line_number += 1
            if not line.strip():
                continue
            entry = ExportLine.model_validate_json(line)
            raw_event = entry.event.encode()
            last_event = verify_event(raw_event, entry.seal, trust)
            first_event = first_event or last_event
            merkle.append_leaf(frontier, tree_size, merkle.hash_leaf(raw_event))
            tree_size += 1
    except RefusalError as refusal:
        raise VerificationError(f"line {line_number}: {refusal.reason.detail}") from None
    except ValidationError, LookupError, TypeError, ValueError:
        raise VerificationError(f"line {line_number} is not part of an export") from None
    if tree_size != checkpoint.size:
        raise VerificationError(
            f"it holds {tree_size - header.start} entries, "
            f"and its checkpoint has {checkpoint.size - header.start}"
        )
    if merkle.fold_hashes(frontier) != checkpoint.root:
        raise VerificationError("the entries are not those of the checkpoint, or not in its order")
    _check_period(header, first_event, last_event)
    return header, checkpoint
