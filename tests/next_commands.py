"""Dry-run every command and call that any test's terminal output or report suggests."""

import shlex
from contextlib import suppress

import pytest

import groupfa as gfa
from groupfa.analysis.text import next_steps
from groupfa.cli import run_command


class SamplingReachedError(Exception):
    """The input was read and every option was accepted."""


def stop_before_sampling(*_, **__):
    raise SamplingReachedError


def assert_accepted(step, cohort, has_paths):
    """A report's command has placeholders for paths, and a call may need the user's `source`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("groupfa.api.fitting.sample_posterior", stop_before_sampling)
        patch.setattr(
            "groupfa.search.evaluation_cache.EvaluationCache.evaluate", stop_before_sampling
        )
        try:
            if step.command and has_paths:
                with pytest.raises(SamplingReachedError):
                    run_command(shlex.split(step.command)[1:])
            if step.call and cohort.has_data and "groupfa.read(" not in step.call:
                with suppress(SamplingReachedError):
                    exec(step.call, {"groupfa": gfa, "cohort": cohort})
        except (gfa.InputError, SystemExit) as error:
            pytest.fail(f"{step} was refused: {error}")


@pytest.fixture(scope="session", autouse=True)
def accepted_steps():
    """Every step that has been suggested so far."""
    list_steps, accepted = next_steps.list_steps, []

    def list_checked_steps(evidence, typed=None):
        steps = list_steps(evidence, typed)
        for step in steps:
            assert_accepted(step, evidence.cohort, has_paths=typed is not None)
        accepted.extend(steps)
        return steps

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(next_steps, "list_steps", list_checked_steps)
        yield accepted
