from importlib.metadata import version
from unittest import mock

import pytest
from typer.testing import CliRunner

import limbwise
from limbwise.cli.main import app


def test_version_is_printed():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"limbwise {version('limbwise')}\n")


@pytest.mark.parametrize("arguments", [["demo"], ["train", "demo-idpr"], ["sweep", "demo-types"]])
def test_an_interrupt_prints_how_to_resume(arguments):
    interrupted = mock.Mock(side_effect=KeyboardInterrupt)
    with mock.patch.dict(vars(limbwise), train=interrupted, sweep=interrupted):
        result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 130
    assert "Run the same command again to resume" in result.stderr
