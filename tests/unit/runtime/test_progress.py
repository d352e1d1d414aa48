import queue
import re
from unittest import mock

from limbwise.runtime import progress


def test_a_long_activity_is_reported_repeatedly(monkeypatch):
    lines = queue.SimpleQueue()
    monkeypatch.setattr(progress, "_SECONDS_PER_ACTIVITY_LINE", 0.01)
    monkeypatch.setattr(progress, "console", mock.Mock(print=lines.put))
    with progress.report_activity("Starting Ray"):
        assert lines.get(timeout=60) == "Starting Ray"
        assert re.fullmatch(r"Starting Ray \(\d+ s\)", lines.get(timeout=60))


def test_progress_is_logged_with_an_eta_without_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_PER_LOG_LINE", 0)
    with progress.show_progress("Training", total=2) as update:
        update(2, "loss 0.5")
    assert "Training: 2/2, ETA 0:00:00 loss 0.5" in capsys.readouterr().err
