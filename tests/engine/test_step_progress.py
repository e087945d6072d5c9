"""Test that a long step's progress reaches the scheduler's log and the command line."""

import logging
import threading

import pytest

from foldloom.cli import printing
from foldloom.engine import scheduler, step_progress
from foldloom.engine.executor import StepExecutor
from foldloom.engine.identifiers import StepId
from foldloom.engine.operation import Operation, StepMetadata
from foldloom.engine.step import Step
from foldloom.pipeline.identifiers import StepKind
from foldloom.store.artifact_store import ArtifactStore
from foldloom.utils.progress import report_progress

_is_released = threading.Event()


class ReportAndWait(Operation):
    def run(self, context):
        report_progress("sorting", 1, 4)
        assert _is_released.wait(60)
        return StepMetadata(summary="")


def run_reporting_step(directory):
    step = Step(StepId(StepKind.COMPUTE_FEATURES, "[sales]"), "features", ReportAndWait())
    executor = StepExecutor(ArtifactStore(directory), "spec", directory, in_process=True)
    return scheduler.run_steps_locally([step], executor)[step.name]


@pytest.fixture
def _long_step(monkeypatch):
    """Count each step as long, and let `ReportAndWait` finish once its progress is logged."""

    def release_step(record):
        _is_released.set()
        return True

    _is_released.clear()
    monkeypatch.setattr(step_progress, "_SILENT_SECONDS", 0)
    for module in (step_progress, scheduler):
        monkeypatch.setattr(module, "POLL_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(step_progress.logger, "filters", [release_step])


@pytest.mark.usefixtures("_long_step")
def test_a_plain_log_gets_a_line(tmp_path, capsys):
    with printing.show_long_steps():
        result = run_reporting_step(tmp_path)
    assert capsys.readouterr().err == "features [sales]: sorting 25%\n"
    assert result.artifact.files == {}


@pytest.mark.usefixtures("_long_step")
def test_a_terminal_gets_a_bar_until_the_step_ends(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    rows = []
    with printing.show_long_steps() as bar:
        handler = logging.Handler()
        handler.emit = lambda record: rows.append(
            [(task.description, task.fields["count"]) for task in bar.tasks]
        )
        step_progress.logger.addHandler(handler)
        run_reporting_step(tmp_path)
        step_progress.logger.removeHandler(handler)
    assert rows == [[("features [sales]: sorting", "25%")], []]


def test_a_short_step_is_silent(tmp_path, capsys):
    _is_released.set()
    with printing.show_long_steps():
        run_reporting_step(tmp_path)
    assert capsys.readouterr().err == ""
