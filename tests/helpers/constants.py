"""Paths, secrets and sample parameters that several test files share."""

import hashlib
import sys
from importlib.resources import files
from pathlib import Path

ROOT = Path(__file__).parents[2]
REMIT_EXECUTABLE = str(Path(sys.executable).with_name("remit"))
EXAMPLES = Path(str(files("remit_examples"))) / "tenants"

# The example shop runs the small refund at once, and asks for approval of the large one.
SMALL_REFUND = {"order": "o-77", "amount": "80.00"}
LARGE_REFUND = {"order": "o-77", "amount": "120.00"}

BREAK_GLASS = "break-glass-secret-for-tests"
BREAK_GLASS_SHA256 = hashlib.sha256(BREAK_GLASS.encode()).hexdigest()
WEBHOOK_SECRET = "whsec_" + "QUJD" * 8
