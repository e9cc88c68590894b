"""Runs `remit validate` and `remit test` in this process."""

import json

from typer.testing import CliRunner

from remit_cli.main import create_app
from tests.helpers.constants import ROOT

OFFICE = ROOT / "tests" / "fixtures" / "rule-tests"


def invoke_command(*arguments, status=0):
    """Run a command, and return its output, parsed if `arguments` include `--json`."""
    texts = [str(argument) for argument in arguments]
    result = CliRunner().invoke(create_app(texts), texts, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in texts else result.output


def replace_in_file(path, old, new):
    """Replace the first `old` in the file with `new`, and return the line number."""
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
    return text[: text.index(old)].count("\n") + 1
