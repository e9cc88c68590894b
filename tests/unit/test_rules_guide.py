"""The examples in docs/rules.md, run in their order."""

import re
import shlex

from typer.testing import CliRunner

from remit_cli.main import create_app
from tests.helpers.constants import ROOT

BLOCK = re.compile(r'```(?:console|\w+ title="(.+?)")\n(.*?)```', re.DOTALL)


def test_the_guides_commands_print_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tests").mkdir()
    command_count = 0
    for file_name, text in BLOCK.findall((ROOT / "docs" / "rules.md").read_text()):
        if file_name:
            with (tmp_path / file_name).open("a") as file:
                file.write(text)
            continue
        command, _, expected_output = text.partition("\n")
        arguments = shlex.split(command.removeprefix("$ remit "))
        assert CliRunner().invoke(create_app(arguments), arguments).output == expected_output
        command_count += 1

    assert command_count == 5
    assert (tmp_path / "reports" / "rules.xml").exists()
