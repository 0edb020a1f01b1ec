"""Commands whose advice is easily refused. The fixture `accepted_steps` dry-runs each step."""

import shlex
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from next_commands import assert_accepted

import groupfa as gfa
from groupfa.analysis.checks.advice import Advice
from groupfa.analysis.text.exhibits import Step
from groupfa.cli import main
from groupfa.cli.commands import result_directory

REGIONS = "--regions *Hippocampus *Amygdala *Putamen"


@pytest.fixture
def suggest_commands(tmp_path, monkeypatch, accepted_steps):
    """Run a command as if a check had failed with some advice, and return the next commands."""
    monkeypatch.chdir(tmp_path)
    gather = result_directory.collect_evidence

    def suggest(table, command, *advice):
        checks = SimpleNamespace(
            failed=table.head(1), table=table, failures=[SimpleNamespace(advice=advice)]
        )
        monkeypatch.setattr(
            result_directory,
            "collect_evidence",
            lambda *given: replace(gather(*given), checks=checks),
        )
        table.to_csv("t.csv", index=False)
        accepted_steps.clear()
        assert (
            main([*shlex.split(command), "--group", "diagnosis", "--seed", "0", "--no-report"]) == 0
        )
        return [step.command for step in accepted_steps if step.command]

    return suggest


def test_refused_step_fails_the_test(twin):
    for step in (
        Step("", "groupfa demo --factors 99 --out o", ""),
        Step("", "", "groupfa.fit(cohort, 99)"),
    ):
        with pytest.raises(pytest.fail.Exception):
            assert_accepted(step, twin, has_paths=True)


def test_abbreviations_option_order_and_existing_output(suggest_commands, tmp_path):
    (tmp_path / "o-2").mkdir()
    (tmp_path / "o-2" / "fit.nc").touch()
    command = f"fit {REGIONS} --paired t.csv --fact=1 --cov age --missing=-4e0 --over --out o"
    advice = Advice("covariates", "cr(age, df=4)")
    refit, search = suggest_commands(gfa.twin_table(), command, advice)
    common = (
        "t.csv --missing=-4e0 --group diagnosis --regions '*Hippocampus' '*Amygdala' '*Putamen'"
    )
    ending = "--seed 0 --no-report --covariates 'cr(age, df=4)' --out o-3"
    assert refit == f"groupfa fit {common} --factors 1 --paired {ending}"
    assert search == f"groupfa analyse {common} {ending}"


def test_target_rotation_is_dropped_with_its_number_of_factors(suggest_commands, tmp_path):
    rows = (f"{region},1\n" for region in gfa.twin().regions)
    (tmp_path / "target.csv").write_text("region,size\n" + "".join(rows))
    command = f"fit t.csv {REGIONS} --factors 1 --rotation target.csv --out o"
    commands = suggest_commands(gfa.twin_table(), command, Advice("factors", 2))
    assert ["--rotation" in words.split() for words in commands] == [False, False]


@pytest.mark.parametrize("confounded", [True, False])
def test_site_is_advised_only_where_it_can_be_fitted(suggest_commands, confounded):
    table = gfa.twin_table().drop(columns="age")
    table["site"] = np.where(table["diagnosis"] == "NL", "north", "south")
    if not confounded:
        table.loc[::3, "site"], table.loc[:1, "site"] = "north", "west"
    command = f"fit t.csv {REGIONS} --factors 1 --shareable --out o"
    words = shlex.split(suggest_commands(table, command)[0])
    assert words[words.index("--covariates") + 1] == ("none" if confounded else "C(site)")
    assert ("--shareable" in words) == confounded  # a site of two people cannot be shared


@pytest.mark.parametrize("flag", ["--paired", "--no-paired"])
def test_recorded_command_has_only_the_given_pairing_flag(suggest_commands, flag):
    fixed = "--factors 1 --loadings shared --own-factors 0 --noise shared --tails normal"
    suggest_commands(gfa.twin_table(), f"analyse t.csv {REGIONS} {fixed} {flag} --out o")
    assert [word for word in gfa.load("o").attrs["command"].split() if "paired" in word] == [flag]


def test_advice_for_rates_leaves_the_scanner_offsets_to_the_reader(suggest_commands):
    table = gfa.visits_table()
    moved = table["subject"].str[-1].isin(["1", "2"]) & (table["visit"] > 1)
    table["scanner"] = np.where(moved, "new", "old")
    table["age"] += 5 * (table.groupby("subject")["diagnosis"].transform("first") == "AD")
    command = f"fit t.csv {REGIONS} --time age --scanner scanner --factors 1 --out o"
    words = shlex.split(suggest_commands(table, command)[0])
    assert words[words.index("--covariates") + 1] == "cr(age, df=4)"
