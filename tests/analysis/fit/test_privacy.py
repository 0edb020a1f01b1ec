import html
import re
import shlex
import warnings
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from error_codes import assert_command_refused, raises_code
from examples import DATA_DIRECTORY
from matplotlib.text import Text

import groupfa as gfa
from groupfa.analysis.fit import privacy
from groupfa.analysis.fit.fit_record import Fit
from groupfa.cli import main

RELEASED = DATA_DIRECTORY / "format-1.nc"
REGIONS = [f"{side}-{part}" for part in ("Hippocampus", "Amygdala") for side in ("Left", "Right")]
QUICK = ["--factors", "1", "--chains", "1", "--draws", "10", "--seed", "0", "--no-report"]
MARKER = "zq"  # starts every private word


def run_main(*words):
    return main([str(word) for word in words])


def make_marked_cohort(seed, folder):
    """A table with private words and numbers all over it, its options, and those numbers."""
    rng = np.random.default_rng(seed)

    def word():
        return MARKER + "".join(rng.choice(list("abcdefghijklmnop"), 8))

    table = gfa.twin_table().query("age >= 60")[["diagnosis", "age", "sex", "eTIV", *REGIONS]]
    table = table.reset_index(drop=True).astype({"age": float})
    table.insert(0, "subject", [word() for _ in table.index])
    table["record"] = rng.choice(10**7, len(table), replace=False) + 7 * 10**7
    table["born"] = [f"19{20 + i % 20}-0{1 + i % 9}-{10 + i // 20}" for i in table.index]
    table["remark"] = [word() for _ in table.index]
    oldest, gone, mapped, unmapped, coded, *filtered = rng.choice(len(table), 8, replace=False)
    table.loc[oldest, ["age", "eTIV"]] = 101 + rng.integers(11111, 99999) / 1e5, 2_123_457
    table.loc[[mapped, unmapped], "diagnosis"] = word(), word()
    table = table.astype({"age": object})
    table.loc[coded, "age"] = word()
    table.to_csv(path := folder / f"{word()}.csv", index=False)
    record, born, remark = (table.iloc[i, j] for i, j in zip(filtered, (-3, -2, -1), strict=True))
    filters = [
        f"subject not in {table['subject'][gone]},{word()}",
        f"record != {record}",
        f"born != {born}",
        f"remark != {remark}",
    ]
    options = [path, "--group", "diagnosis", "--regions", *REGIONS, "--subject", "subject"]
    options += ["--groups", "NL", f"ill=vAD,AD,{table['diagnosis'][mapped]}"]
    options += ["--missing", table["age"][coded], *(f"--where={one}" for one in filters)]
    return options, [table["age"][oldest], 2_123_457, record], [born, MARKER]


def decode_file(path):
    """A file's text, and its numbers."""
    if path.suffix == ".nc":
        groups = list(xr.load_datatree(path).subtree)
        arrays = [array for group in groups for array in group.variables.values()]
        words = [array.values.tolist() for array in arrays if array.dtype.kind in "OU"]
        text = repr([words, *(part.attrs for part in groups + arrays)])
        numbers = [array.values.ravel() for array in arrays if array.dtype.kind in "if"]
        return text, np.concatenate(numbers)
    if path.suffix == ".docx":
        with zipfile.ZipFile(path) as archive:
            parts = [name for name in archive.namelist() if name.endswith((".xml", ".rels"))]
            return re.sub("<[^>]*>", "", "".join(archive.read(p).decode() for p in parts)), []
    return html.unescape(re.sub('base64,[^"]*', "", path.read_text(encoding="utf-8"))), []


def assert_absent(text, values, numbers, words):
    assert not [word for word in words if word in text.lower()]
    written = [float(n.replace(",", "")) for n in re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", text)]
    found = np.concatenate([values, written])
    assert not [n for n in numbers if np.isclose(found, n, rtol=0, atol=1e-4).any()]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_no_marker_is_in_a_shared_fit_a_summary_or_a_simulation(tmp_path, seed):
    options, *markers = make_marked_cohort(seed, tmp_path)
    out, covariates = tmp_path / f"{MARKER}folder", ["--covariates", "bs(age, df=3) + sex"]
    assert run_main("fit", *options, *covariates, *QUICK, "--shareable", "--out", out) in (0, 3)
    assert run_main("summarise", *options, "--icv-method", "ratio", "--out", out / "site.json") == 0
    assert run_main("simulate", out, "--seed", seed, "--out", out / "fake.csv") == 0
    for name in ("fit-shareable.nc", "site.json", "fake.csv"):
        assert_absent(*decode_file(out / name), *markers)
    for numbers, words in ((markers[0], []), ([], markers[1])):
        with pytest.raises(AssertionError):  # the search does find them where they are
            assert_absent(*decode_file(out / "fit.nc"), numbers, words)


@pytest.mark.slow
def test_no_marker_is_in_a_report_a_manuscript_or_a_figure(tmp_path, monkeypatch):
    drawn, set_text = [], Text.set_text
    monkeypatch.setattr(Text, "set_text", lambda own, s: (drawn.append(str(s)), set_text(own, s)))
    options, *markers = make_marked_cohort(2, tmp_path)
    out, model = tmp_path / f"{MARKER}folder", ["--covariates", "bs(age, df=3)", "--factors", 1]
    assert run_main("fit", *options, *model, "--loadings", "shared", "--seed", 0, "--out", out) == 0
    documents = [path for path in out.iterdir() if path.suffix in (".html", ".docx", ".tex")]
    assert documents
    assert drawn
    for path in documents:
        assert_absent(*decode_file(path), *markers)
    assert_absent(" ".join(drawn), [], *markers)


@pytest.mark.parametrize("method", ["ratio", "covariate"])
def test_simulated_subjects_are_nobody_and_predict_reads_them(method):
    table = gfa.twin_table().assign(age=lambda t: t["age"] + np.linspace(0, 1, len(t)))
    cohort = gfa.read(table, "diagnosis", regions=REGIONS, covariates="age+sex", icv_method=method)
    with warnings.catch_warnings(action="ignore", category=gfa.ConvergenceWarning):
        whole = gfa.fit(cohort, 1, chains=1, draws=10, seed=0, progress=False)
    shared = privacy.build_shareable_tree(Fit.from_tree(whole))
    made = gfa.simulate(shared, seed=0)
    fake = made.to_frame()
    assert fake.equals(gfa.simulate(whole, seed=0).to_frame())  # so the rows play no part
    assert fake["diagnosis"].value_counts().equals(table["diagnosis"].value_counts())
    assert not fake["age"].isin(table["age"]).any()
    again = gfa.read_new(fake, cohort.recipe)
    np.testing.assert_array_equal(again.labels, made.labels)
    np.testing.assert_allclose(again.design, made.design, atol=1e-9)
    np.testing.assert_allclose(again.values, made.values, atol=1e-9)


def test_predict_reads_what_is_simulated_from_a_released_fit(tmp_path):
    fake, new = tmp_path / "fake.csv", tmp_path / "new.csv"
    assert run_main("simulate", RELEASED, "--seed", 0, "--out", fake) == 0
    assert run_main("predict", RELEASED, fake, "--out", new) == 3
    assert pd.read_csv(new)["probability_NL"].count() == 51


def test_only_what_is_listed_is_shared(tree):
    extended = tree.copy()
    extended.attrs |= {"remark": MARKER, "command": f"groupfa fit --where 'id != {MARKER}'"}
    extended["mine"] = xr.Dataset({"x": MARKER})
    extended["posterior"]["by_site"] = xr.DataArray([1.0], {"site": [MARKER]})
    extended["posterior"].attrs = {"remark": MARKER}
    extended["constant_data"]["remark"] = MARKER
    shared = privacy.build_shareable_tree(Fit.from_tree(extended))
    assert MARKER not in repr([group.to_dataset().to_dict(False) for group in shared.subtree])
    assert shared.posterior.to_dataset().equals(tree.posterior.to_dataset())
    assert privacy.build_shareable_tree(Fit.from_tree(shared)).identical(shared)


def with_sites(**changes):
    table = gfa.twin_table()[["subject", "diagnosis", "sex", *REGIONS]]
    table = table.assign(site=np.resize(["north", "south"], len(table)), carrier=0)
    for column, (rows, value) in changes.items():
        table.loc[rows(table), column] = value
    return table


def select_first(count, query="diagnosis == 'NL'"):
    return lambda table: table.query(query).index[:count]


def select_one_man(table):
    return select_first(12, "sex == 'F'")(table).union(select_first(1, "sex == 'M'")(table))


def select_one_woman(table):
    return select_first(12, "sex == 'M'")(table).union(select_first(1, "sex == 'F'")(table))


@pytest.mark.parametrize(
    ("changes", "covariates", "culprit"),
    [
        ({"site": (select_first(1), "west")}, "site", "site[west]"),
        ({"site": (select_first(4), "west")}, "site", "site[west]"),
        ({"site": (select_one_man, "west")}, "site * sex", "site[west]"),
        ({"site": (select_one_woman, "west")}, "site * sex", "site[west]"),
        ({"carrier": (select_first(2), 1)}, "carrier", "carrier"),
        ({"diagnosis": (select_first(2), "FTD")}, "sex", "FTD"),
        ({REGIONS[0]: (select_first(23, "diagnosis == 'AD'"), np.nan)}, "sex", "AD"),
    ],
)
def test_few_people_are_refused_before_the_fit(tmp_path, changes, covariates, culprit):
    with_sites(**changes).to_csv(tmp_path / "t.csv", index=False)
    words = ["--group", "diagnosis", "--regions", *REGIONS, "--covariates", covariates, *QUICK]
    words = ["fit", tmp_path / "t.csv", *words, "--shareable", "--out", tmp_path / "out"]
    if culprit in ("FTD", "AD"):
        assert_command_refused(words, "group_too_small_to_share", groups=[culprit])
    else:
        error = assert_command_refused(words, "covariate_too_rare_to_share")
        assert any(culprit in name.split(":") for name in error.fields["covariates"])
    assert not (tmp_path / "out").exists()


def test_five_people_are_enough_and_rare_text_is_renamed():
    table = with_sites(site=(select_first(5), "west"))
    privacy.require_shareable(gfa.read(table, "diagnosis", regions=REGIONS, covariates="site"))
    table.loc[:1, "site"], table.loc[10:11, "diagnosis"] = "home", "fell off his horse"
    table.loc[12:13, "diagnosis"] = "FTD"
    cohort = gfa.read(table, "diagnosis", regions=REGIONS, covariates="site")
    assert set(privacy.build_public_group_names(cohort).values()) == {
        "NL",
        "vAD",
        "AD",
        "FTD",
        "Small group 1",
    }
    public = privacy.redact_text(cohort, "effects[site[home], x] of fell off his horse and AD")
    assert public == "effects[a rare level, x] of Small group 1 and AD"
    without_rows = replace(cohort, subjects=())
    assert privacy.find_rare_covariates(without_rows) == ["site[west]", "site[home]"]


def test_a_released_fit_of_few_people_is_not_shared(tmp_path):
    with raises_code("group_too_small_to_share"):
        gfa.save(gfa.load(RELEASED), tmp_path / "a", subjects=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_recorded_command_gives_the_same_fit(tmp_path):
    with_sites().to_csv(tmp_path / "t.csv", index=False)
    words = ["--group", "diagnosis", "--groups", "NL", "ill=vAD,AD", "--regions", *REGIONS]
    words += ["--where", "site == north", "--covariates", "C(sex)", "--no-raw", "--noise", "free"]
    assert run_main(
        "fit", tmp_path / "t.csv", *words, *QUICK[:6], QUICK[-1], "--out", tmp_path
    ) in (
        0,
        3,
    )
    one = gfa.load(tmp_path)
    places = {"SOURCES": tmp_path / "t.csv", "results": tmp_path / "again"}
    assert run_main(*(places.get(w, w) for w in shlex.split(one.attrs["command"])[1:])) in (0, 3)
    assert gfa.load(tmp_path / "again").posterior.to_dataset().equals(one.posterior.to_dataset())
