"""How a command ends: one line for the user's mistake, and a traceback for ours."""

import gc
import os
import signal

import pytest
import torch

from yolo_lite.__main__ import main
from yolo_lite.workflow import check
from yolo_lite.workflow.common.errors import UserError


def ending(monkeypatch, action):
    def command() -> None:
        """Stands in for a command."""
        action()

    monkeypatch.setattr(check, "check", command)
    main(["check"])


def refuse():
    raise UserError("photos: no such dataset")


@pytest.mark.parametrize(
    ("action", "status", "said"),
    [
        (refuse, 1, "error: photos: no such dataset"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), 1, "ran out of memory"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), 143, "stopped"),
    ],
)
def test_a_mistake_a_lack_of_memory_or_a_signal_ends_with_one_line(monkeypatch, capsys, action, status, said):
    with pytest.raises(SystemExit) as stop:
        ending(monkeypatch, action)
    assert stop.value.code == status and said in capsys.readouterr().err
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_bug_ends_with_its_traceback(monkeypatch):
    with pytest.raises(ValueError, match="invalid literal"):
        ending(monkeypatch, lambda: int("x"))


def test_a_process_of_its_own_keeps_collecting_garbage_but_not_among_its_imports(monkeypatch):
    def command() -> None:
        """Stands in for a command."""
        states.append((gc.isenabled(), gc.get_freeze_count() > 0))

    states = []
    monkeypatch.setattr(check, "check", command)
    monkeypatch.setattr("sys.argv", ["yolo-lite", "check"])
    main(["check"])
    main()
    gc.unfreeze()
    assert states == [(True, False), (True, True)]
