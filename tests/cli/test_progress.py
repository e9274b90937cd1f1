import threading

from kmx.cli import display
from kmx.records import Outcome
from kmx.study.planning import build_plan


def test_progress_is_logged_without_a_terminal_even_while_no_run_finishes(monkeypatch):
    lines, logged = [], threading.Event()

    def record_line(text, _style):
        lines.append(text)
        if sum("1 of 4 runs done (25%)" in line for line in lines) == 2:
            logged.set()

    monkeypatch.setattr(display, "show_notice", record_line)
    monkeypatch.setattr(display.stderr_console, "is_interactive", False)
    monkeypatch.setattr(display, "_MIN_LOG_INTERVAL_SECONDS", 0.01)
    plan = build_plan({"datasets": ["iris"], "algorithms": ["kmeans"], "seeds": 4})
    with display.show_progress(plan) as callbacks:
        callbacks["on_outcome"](plan.runs[0], Outcome("ok"), False)
        assert logged.wait(30)
    assert lines[-1] == "study: 4 runs; 1 computed."
