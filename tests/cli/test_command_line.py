import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from error_codes import assert_command_refused, raises_code
from examples import DATA_DIRECTORY, compute_mean_and_error, compute_z_limit, simulate_two_groups

import groupfa as gfa
from groupfa.analysis.fit.serialisation import (
    OUTDATED_MODEL_NOTE,
    deserialise_notes,
    deserialise_specification,
)
from groupfa.analysis.tables.estimate_tables import list_table_names
from groupfa.cli import main


def run_main(*words):
    return main([str(word) for word in words])


@pytest.fixture
def table(tmp_path):
    simulate_two_groups().to_frame().to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def build_fit_arguments(table, *extra):
    options = "--group group --regions region* --factors 2 --seed 1 --no-report"
    return "fit", table, *options.split(), "--out", table.parent / "out", *extra


def test_help_loads_no_numerical_library():
    script = (
        "import sys, groupfa.cli as c\ntry: c.main(['--help'])\n"
        "finally: assert not [m for m in sys.modules if m == 'numpy' or '.commands' in m]"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_every_public_name_loads_in_a_new_process():
    script = "import groupfa as g; [getattr(g, n) for n in sorted(g.__all__, key='plots'.__ne__)]"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_freesurfer_table_to_a_saved_posterior(shared, tmp_path, capsys):
    folder = shared / "data" / "aomic"
    words = (
        "--clinical",
        folder / "participants.tsv",
        "--group",
        "sex",
        "--factors",
        3,
        "--no-report",
    )
    assert run_main("fit", folder / "aseg_volume.tsv", *words, "--out", tmp_path) == 0
    tree, loadings = gfa.load(tmp_path), pd.read_csv(tmp_path / "loadings.csv")
    assert tree.attrs["verdict"] in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "set_aside.csv")) == 1
    draws = tree.posterior["loadings"].values.reshape(4000, -1)
    np.testing.assert_allclose(
        loadings[["lower", "upper"]].T, np.quantile(draws, [0.025, 0.975], axis=0), atol=1e-6
    )
    result = gfa.loo(tree)
    assert not (result.pareto_k > result.good_k).any()


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("enigma", ["metr1_SubVol.csv", "--clinical", "cov.csv", "--group", "Dx"]),
        ("abide", ["volumes83.csv", "--group", "dx"]),
    ],
)
def test_real_tables_fit_as_they_are(shared, tmp_path, monkeypatch, folder, words):
    monkeypatch.chdir(shared / "data" / folder)
    assert (
        run_main("fit", *words, "--factors", 2, "--seed", 0, "--no-report", "--out", tmp_path) == 0
    )


def test_a_saved_fit_is_whole(tree, tmp_path):
    gfa.save(tree, tmp_path / "fit.nc")
    loaded = gfa.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded, tree)
    assert (loaded.attrs["format_version"], loaded.attrs["seed"]) == (2, 1)
    assert json.loads(loaded.attrs["priors"])["mean_scale"] == 5
    assert "pymc" in json.loads(loaded.attrs["versions"])
    notes = deserialise_notes(loaded.attrs)
    assert notes == json.loads(loaded.attrs["notes"])
    assert notes[0].code == "one_dominant_mode"
    with raises_code("output_exists"):
        gfa.save(tree, tmp_path / "fit.nc")


def test_a_fit_saved_in_format_1_still_opens_whole():
    """The file is a short synthetic fit with every switch, and must never be regenerated."""
    with pytest.warns(UserWarning, match=OUTDATED_MODEL_NOTE):
        saved = gfa.load(DATA_DIRECTORY / "format-1.nc")
    with xr.open_datatree(DATA_DIRECTORY / "format-1.nc") as stored:
        for name, group in stored.children.items():
            xr.testing.assert_equal(
                saved[name].to_dataset()[list(group.variables)], group.to_dataset()
            )
    assert saved.attrs["verdict"].endswith(OUTDATED_MODEL_NOTE)
    assert deserialise_notes(saved.attrs)[0].code == "outdated_membership_model"
    assert len(gfa.tables(saved)["loadings"]) == 3 * 6 * 2
    assert gfa.simulate(saved, seed=0).groups == ("NL", "vAD", "AD")
    with pytest.warns(gfa.ConvergenceWarning):
        again = gfa.predict(saved, gfa.twin_table().iloc[::8])
    np.testing.assert_allclose(again["scores"], saved.subjects["scores"], atol=1e-8)


def test_a_failed_write_leaves_the_earlier_file(tree, tmp_path, monkeypatch):
    def fail(_, path):
        path.write_text("half")
        raise OSError("disk full")

    gfa.save(tree, tmp_path / "fit.nc")
    earlier = (tmp_path / "fit.nc").read_bytes()
    monkeypatch.setattr("groupfa.io.storage.write_with_checksum", fail)
    with pytest.raises(OSError, match="disk full"):
        gfa.save(tree, tmp_path / "fit.nc", overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


def test_results_are_replaced_only_when_asked_and_never_mixed(table):
    out = table.parent / "out"
    assert run_main(*build_fit_arguments(table, "--tails", "student")) == 0
    (out / "mine.txt").write_text("keep")
    assert_command_refused(build_fit_arguments(table), "output_exists", option="overwrite")
    assert (out / "degrees_of_freedom.csv").exists()
    assert run_main(*build_fit_arguments(table, "--overwrite")) == 0
    assert not (out / "degrees_of_freedom.csv").exists()
    assert (out / "mine.txt").exists()


@pytest.mark.parametrize(
    "stage", ["models.inference.gibbs.Sampler.draw", "cli.commands.result_directory.write_csv"]
)
def test_ctrl_c_leaves_the_earlier_results_whole(table, stage, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def contents():
        return {path: path.read_bytes() for path in (table.parent / "out").iterdir()}

    assert run_main(*build_fit_arguments(table, "--tails", "student")) == 0
    earlier = contents()
    monkeypatch.setattr(f"groupfa.{stage}", interrupt)
    assert run_main(*build_fit_arguments(table, "--overwrite")) == 130
    assert contents() == earlier


def test_not_converged_is_written_with_status_3(table, capsys):
    assert run_main(*build_fit_arguments(table, "--draws", 20)) == 3
    attrs = gfa.load(table.parent / "out").attrs
    assert attrs["verdict"] in capsys.readouterr().out
    assert not attrs["converged"]


@pytest.mark.parametrize(
    ("change", "extra", "cause"),
    [
        (None, [], "table.csv"),
        (lambda t: t.drop(columns="group"), [], "'group'"),
        (lambda t: t.assign(region3=1.0), [], "region3"),
        (lambda t: t.assign(region3=t["region1"]), [], "region3"),
        (lambda t: pd.concat([t, t.iloc[[4]].assign(region1=0.5)]), [], "synthetic-5"),
        (lambda t: t, ["--factors", 5], "at most 3"),
        (lambda t: t, ["--rotation", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_input_is_one_line_and_no_output(table, capsys, change, extra, cause):
    if change:
        change(pd.read_csv(table)).to_csv(table, index=False)
    else:
        table.unlink()
    assert run_main(*build_fit_arguments(table, *extra)) == 2
    error = capsys.readouterr().err
    assert cause in error
    assert error.count("\n") == 1
    assert not (table.parent / "out").exists()


def test_malformed_option_is_refused(table):
    words = build_fit_arguments(table, "--priors", "noise_scale")
    assert_command_refused(words, "malformed_option", option="--priors", value="noise_scale")


def test_every_switch_then_predict_and_simulate(table):
    frame, out = pd.read_csv(table), table.parent / "out"
    frame["age"] = np.arange(100) % 30 + 50
    frame.loc[::9, "group"], frame.loc[::11, "region2"] = None, None
    frame.to_csv(table, index=False)
    target = table.with_name("target.csv")
    target.write_text(
        "region;factor;factor\n"
        + "".join(f"region{i};{'0,7;' if i > 3 else ';0,7'}\n" for i in range(1, 7))
    )
    switches = (
        "--loadings partial --noise free --tails student --paired --pairs region1,region4 "
        "--covariates age --undiagnosed infer --reliability a=0.9 b=0.8 "
        "--prevalence a=0.7 b=0.3 --priors prevalence_strength=20"
    )
    assert run_main(*build_fit_arguments(table, *switches.split(), "--rotation", target)) == 0
    expected = list_table_names(deserialise_specification(gfa.load(out)))
    assert {path.stem for path in out.glob("*.csv")} <= set(expected)
    assert (
        pd.read_csv(out / "loadings.csv")
        .query("region == 'region6'")
        .groupby("factor")["mean"]
        .mean()
        .idxmax()
        == 1
    )
    assert (
        run_main(
            "predict",
            out / "fit.nc",
            table,
            "--prevalence",
            "a=50",
            "b=50",
            "--out",
            out / "new.csv",
        )
        == 0
    )
    np.testing.assert_allclose(
        pd.read_csv(out / "new.csv").filter(like="probability").sum(axis=1), np.ones(100), rtol=1e-6
    )
    assert (
        run_main("simulate", out / "fit.nc", "--sizes", "a=7", "b=3", "--out", out / "fake.csv")
        == 0
    )
    assert pd.read_csv(out / "fake.csv")["group"].value_counts().to_dict() == {"a": 7, "b": 3}


def test_compare_writes_the_table_and_the_recommended_fit(table):
    words = build_fit_arguments(table, "--factors", "1-2", "--structures", "pooled", "group-means")
    assert run_main("compare", *(word for word in words[1:] if word != "--no-report")) == 0
    assert (table.parent / "out" / "figures" / "groupfa-comparison.png").exists()
    comparison = pd.read_csv(table.parent / "out" / "comparison.csv")
    assert len(comparison) == 4
    assert comparison.query("recommended")["model"].item() == "group means, K=2"
    assert gfa.load(table.parent / "out").posterior.sizes["factor"] == 2


def test_names_stay_text(table):
    names = ["=1+1", "<b>", "$x$", "a/b"]
    frame = pd.read_csv(table).rename(
        columns=dict(zip([f"region{i}" for i in range(1, 5)], names, strict=True))
    )
    frame["group"] = frame["group"].map({"a": "=1+1", "b": "a/b"})
    frame.loc[:3, "subject"] = names
    frame.to_csv(table, index=False)
    assert run_main(*build_fit_arguments(table, "--regions", *names)) == 0
    assert set(names) <= set(gfa.load(table.parent / "out").posterior["region"].values)
    for path in (table.parent / "out").glob("*.csv"):
        cells = pd.read_csv(path, header=None, dtype=str).stack().dropna()
        assert not cells.str.startswith("=").any()
    assert "'=1+1" in pd.read_csv(table.parent / "out" / "subjects.csv")["subject"].tolist()


def test_pooled_summaries_give_the_fit_to_the_pooled_rows(tmp_path):
    source = gfa.twin_table().query("diagnosis != 'AD'")
    sites = [tmp_path / "one.json", tmp_path / "two.json"]
    for index, path in enumerate(sites):
        source.iloc[index::2].to_csv(path.with_suffix(".csv"), index=False)
        assert (
            run_main("summarise", path.with_suffix(".csv"), "--group", "diagnosis", "--out", path)
            == 0
        )
    cohorts = gfa.read(sites), gfa.read(source, "diagnosis")
    points = [gfa.estimate(cohort, 2, paired=True, seed=0, starts=10) for cohort in cohorts]
    assert float(points[0]["log_density"]) == pytest.approx(
        float(points[1]["log_density"]), abs=1e-3
    )
    assert run_main("fit", *sites, "--factors", 2, "--seed", 0, "--out", tmp_path / "out") == 0
    trees = gfa.load(tmp_path / "out"), gfa.fit(cohorts[1], 2, seed=1, progress=False)
    (one, one_error), (two, two_error) = (
        compute_mean_and_error(t.posterior["communality"]) for t in trees
    )
    assert np.abs((one - two) / np.hypot(one_error, two_error)).max() < compute_z_limit(one.size)
    assert gfa.predict(trees[0], source)["probability"].shape == (378, 2)
    with raises_code("fit_without_subjects"):
        gfa.loo(trees[0])
