import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from html import unescape

import docx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from error_codes import index_by_code
from examples import DATA_DIRECTORY, simulate_two_groups
from playwright.sync_api import sync_playwright

import groupfa as gfa
from groupfa.analysis.base.plain_names import list_adjustments
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.fit.serialisation import deserialise_notes, deserialise_specification
from groupfa.analysis.report.contents import build_document
from groupfa.analysis.report.factor_section import build_factor_section
from groupfa.analysis.report.latex import escape_latex
from groupfa.analysis.tables.demographics import build_characteristics_tables, build_flow_table
from groupfa.analysis.text import answer, methods, next_steps, trust
from groupfa.analysis.text.cohort_phrases import describe_adjustment, describe_participants
from groupfa.analysis.text.factor_findings import describe_factors
from groupfa.api.reporting import collect_evidence
from groupfa.cli import main
from groupfa.models.data.notes import SYNTHETIC
from groupfa.models.data.recipe import RATE_UNIT
from groupfa.models.runtime.workers import open_workers

AWKWARD = ["=1+1", "<b>", "$x$", "a/b", r"$\oops$", "_under%&#{~^"]


def run_main(*words):
    with redirect_stdout(io.StringIO()) as printed:
        assert main(list(map(str, words))) == 0
    return printed.getvalue()


def require_program(program):
    if not (path := shutil.which(program)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def render_page(tree, folder, **options):
    gfa.report(tree, folder / "report.html", **options)
    return unescape((folder / "report.html").read_text(encoding="utf-8"))


def fit_with_evidence(cohort, factors=1, **switches):
    """A fit with its tests of differences, and no figure."""
    tree = gfa.fit(cohort, factors, seed=0, progress=False, **switches)
    return collect_evidence(Fit.from_tree(tree), gfa.tables(tree), None, None, None)


def build_evidence(tree, checked=False):
    with open_workers(1, None) as workers:
        return collect_evidence(
            Fit.from_tree(tree), gfa.tables(tree), None, None, workers if checked else None
        )


def list_method_codes(evidence):
    return index_by_code(
        s for part in methods.build_methods(evidence, set()) for s in part.sentences
    )


def read_html(folder):
    text = re.sub(r"base64,[^\"]+", "", (folder / "report.html").read_text(encoding="utf-8"))
    cells = (re.findall(r"<t[dh][^>]*>(.*?)</t", row) for row in re.findall("<tr>.*</tr>", text))
    return unescape(text), [list(map(unescape, row)) for row in cells]


def read_word(folder):
    file = docx.Document(folder / "manuscript.docx")

    def plain(part):
        return part.text.replace("\N{MINUS SIGN}", "-")

    rows = [row for table in file.tables for row in table.rows]
    cells = [list(map(plain, dict.fromkeys(row.cells))) for row in rows]
    return "\n".join(map(plain, file.paragraphs)), cells


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private-folder")
    printed = run_main("demo", "--seed", 1, "--shareable", "--out", folder)
    (folder / "terminal.txt").write_text(printed, encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    table = simulate_two_groups().to_frame().set_axis(["subject", "group", *AWKWARD], axis=1)
    table["group"] = table["group"].map({"a": "MCI/AD <b>", "b": "CDR≥0.5 α\\Ж $\\oops$"})  # noqa: RUF001
    table["subject"] = [f"person{i}x" for i in range(100)]
    table.to_csv(folder / "table.csv", index=False)
    reading = ["--group", "group", "--where", "subject != person7x", "--regions", *AWKWARD]
    run_main("fit", folder / "table.csv", *reading, "--factors", 2, "--seed", 0, f"--out={folder}")
    return folder


def test_the_first_screen_and_the_terminal_give_one_answer(demo):
    text, lines = read_html(demo)[0], (demo / "terminal.txt").read_text("utf-8").splitlines()
    first = text[text.index("<header>") : text.index("</header>")]
    findings = lines[: next(i for i, line in enumerate(lines) if line.startswith("Model:"))]
    assert findings[0].startswith(SYNTHETIC)
    assert [line for line in findings if line not in first] == []
    assert len(lines) <= 12
    assert first.count("<figure>") == 1
    evidence = build_evidence(gfa.load(demo), checked=True)
    level, reasons = trust.build_banner(evidence)
    assert level == "doubtful"
    assert list(index_by_code(reasons)) == ["checks_failed", "unadjusted_confounders"]
    assert reasons[1].fields == {"roles": ["age"]}
    assert " ".join(reasons) in first
    assert all(describe_adjustment(evidence) in line for line in lines if "(p " in line)
    assert "groupfa demo --seed 1 --shareable --out results" in text
    assert "twin-" not in text
    assert "private-folder" not in text
    assert text.count("<figure>") == len(list(demo.glob("figures/*.pdf"))) <= 8


def test_every_sentence_and_cell_is_the_same_in_all_three_formats(demo):
    (text, rows), (words, cells) = read_html(demo), read_word(demo)
    source = (demo / "tables.tex").read_text(encoding="utf-8")
    assert cells == rows[: len(cells)]
    for row in (row for row in cells if len(row) > 1):
        assert " & ".join(map(escape_latex, row)) in source
    for line in words.splitlines():
        line = re.sub(r"^(Table|Figure) S?\. ", "", line)
        assert line in text
        assert escape_latex(line) in source
    assert len(docx.Document(demo / "manuscript.docx").inline_shapes) == text.count("<figure>")


def test_the_numbers_are_those_of_the_csv_files(demo):
    rows, printed = read_html(demo)[1], (demo / "terminal.txt").read_text(encoding="utf-8")

    def agree(cells, values):
        """Each number is its value, rounded to the places that are shown."""
        shown = re.findall(r"-?\d[\d,]*\.?\d*", " ".join(cells).replace("95%", ""))
        for number, value in zip(shown, np.ravel(values), strict=True):
            half = 0.5001 * 10.0 ** -len(number.partition(".")[2])
            assert float(number.replace(",", "")) == pytest.approx(value, abs=half)

    def under(heading, count):
        start = next(i for i, row in enumerate(rows) if row[: len(heading)] == heading) + 1
        return [cell for row in rows[start : start + count] for cell in row[1:]]

    def csv(name):
        return pd.read_csv(demo / f"{name}.csv")

    ends, sizes = ["mean", "lower", "upper"], csv("adjusted_differences")
    scales = [name + end for name in ("difference", "percent") for end in ("", "_lower", "_upper")]
    columns = ["reference_mean", *scales, "standardised", "p_value"]
    agree(under(["vAD minus NL"], 31), sizes[columns])
    agree(under(["Group", "Means"], 2), csv("differences_tests")["p_value"].values.reshape(4, 2).T)
    agree(under(["Region", "Factor 1: putamen and pallidum"], 16), csv("loadings")[ends][:45])
    agree(under(["Subjects", "Factor 1: putamen and pallidum"], 5), csv("slopes")[ends])
    names = "matched_auc", "auc", "log_score"
    ordered = [name + end for name in names for end in ("", "_lower", "_upper")]
    agree(
        under(["Group", "AUC, like with like"], 3), csv("classification_against_reference")[ordered]
    )
    age = csv("group_characteristics").query("variable == 'Age'")
    agree(under(["Characteristic"], 1), age[["mean", "sd"]])
    largest = sizes.loc[sizes.query("group == 'AD'")["percent"].idxmin()]
    finding = answer.describe_means(build_evidence(gfa.load(demo)), brief=True)[1]
    assert finding in printed
    assert finding.fields["largest"][0] == largest["region"]
    agree(re.findall(r"\(.*?\)", finding)[1:2], largest[scales[:4]])
    agree(re.findall(r"explain (.*?\))", printed)[:1], 100 * csv("variance_explained")[ends][:1])


def test_a_browser_loads_it_with_no_error_and_no_request(demo):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=require_program("chromium"), args=quiet)
        tab, events = browser.new_page(viewport={"width": 1280, "height": 900}), []
        tab.on("request", lambda request: events.append(request.url))
        tab.on("console", lambda message: events.append(message.text))
        tab.on("pageerror", lambda error: events.append(str(error)))
        tab.goto(address := (demo / "report.html").as_uri())
        widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert not tab.evaluate("document.documentElement.scrollWidth > innerWidth")
        assert tab.evaluate("document.images[0].getBoundingClientRect().bottom < innerHeight")
    assert [event for event in events if not event.startswith("data:")] == [address]
    assert min(widths) > 500


def test_the_shareable_fit_holds_no_subject_and_predicts_alike(demo, tmp_path):
    assert b"twin-0" in (demo / "fit.nc").read_bytes()
    assert b"twin-0" not in (demo / "fit-shareable.nc").read_bytes()
    whole, bare = gfa.load(demo), gfa.load(demo / "fit-shareable.nc")
    assert not any(403 in group.sizes.values() for group in bare.subtree)
    one, other = (gfa.predict(fit, gfa.twin_table().head(5)) for fit in (whole, bare))
    assert one.equals(other)
    evidence = build_evidence(bare, checked=True)
    sentences = [describe_participants(evidence), *trust.build_banner(evidence)[1]]
    sentences += answer.describe_means(evidence) + answer.describe_covariance(evidence)
    assert list(index_by_code(sentences)) == ["participants", "checks_need_rows", "untested"]
    assert sentences[0].fields["total"] == 403
    text = render_page(bare, tmp_path)
    assert all(sentence in text for sentence in sentences)


@pytest.mark.filterwarnings("ignore::groupfa.ConvergenceWarning")
@pytest.mark.parametrize("format_version", [1, 2])
def test_unconverged_fit_with_several_modes_is_reported_without_findings(tmp_path, format_version):
    """The file was saved by groupfa 0.1 from synthetic rows, and must never be regenerated."""
    tree = gfa.load(DATA_DIRECTORY / "format-1-unconverged.nc")
    if format_version == 2:
        cohort = deserialise_specification(tree).cohort
        tree = gfa.fit(cohort, 2, draws=60, max_sweeps=60, seed=0, progress=False)
    tree.diagnostics["in_mode"].values[1] = 1  # the smallest bulk ESS, so that it is drawn
    evidence = build_evidence(tree, checked=True)
    document = build_document(evidence)
    assert (document.trust, trust.build_banner(evidence)[1][0].code) == ("bad", "not_converged")
    assert len(document.answer) == 1  # the participants
    assert (evidence.differences, describe_factors(evidence)) == ({}, [])
    assert "traces" in [picture.name for picture in document.pictures]
    assert "draws=" not in document.steps[0].call  # the default is advised
    for draw in (gfa.plots.ranks, gfa.plots.traces):
        chains = [line.get_ydata() for line in draw(tree).axes[0].lines]
    assert set(np.ravel(chains)) == {0, 1}
    assert document.banner[0] in render_page(tree, tmp_path)


def test_groups_too_small_to_show():
    evidence = build_evidence(
        gfa.fit(simulate_two_groups((3, 2), regions=8), 1, seed=0, progress=False), checked=True
    )
    assert "loadings_rest_on_prior" in index_by_code(deserialise_notes(evidence.fit.tree.attrs))
    assert describe_participants(evidence).fields["withheld"] == ["a", "b"]
    exhibits = [
        exhibit for section in build_document(evidence).results for exhibit in section.exhibits
    ]
    assert [exhibit.rows for exhibit in exhibits] == [build_flow_table(evidence).rows]


def test_participants_add_up_and_rare_ones_stay_hidden():
    table = gfa.twin_table()
    table.loc[:1, "diagnosis"], table["site"] = (
        "a stroke in May",
        ["north", "south"] * 201 + ["Atlantis"],
    )
    evidence = fit_with_evidence(gfa.read(table, "diagnosis", where="age < 90", regions=["Left*"]))
    counts = {stage: int(count) for stage, count in build_flow_table(evidence).rows}
    assert counts["Read"] == 403 == counts["Set aside"] + counts["Analysed"]
    assert counts["Set aside"] == (table["age"] >= 90).sum() > 0
    assert sum(n for stage, n in counts.items() if stage.startswith(" ")) == 403
    said = str(
        [
            build_characteristics_tables(evidence),
            answer.summarise_findings(evidence),
            trust.list_caveats(evidence),
        ]
    )
    assert "north" in said
    assert "Atlantis" not in said
    assert "stroke" not in said


def test_only_the_tests_claim_a_difference():
    evidence = fit_with_evidence(gfa.twin(regions=["Left*"]))
    assert [note.code for note in answer.describe_means(evidence)] == ["regions_differ"] * 2
    evidence.differences["tests"]["differs"] = False
    said = answer.describe_means(evidence) + answer.describe_covariance(evidence)
    assert [note.code for note in said] == ["no_mean_difference", "no_covariance_difference"]


def test_advice_can_be_copied_and_is_not_given_twice(demo, tmp_path):
    (command,) = re.findall(r"^    (groupfa .*)", (demo / "terminal.txt").read_text("utf-8"), re.M)
    assert "--covariates 'cr(age, df=4)' --paired" in command
    run_main(*shlex.split(command)[1:], "--no-report", "--out", tmp_path)
    evidence = build_evidence(gfa.load(tmp_path))
    assert list_adjustments(evidence.cohort) == ["age", "head size"]
    assert next_steps.list_steps(evidence) == []
    call = re.search(r"<pre>(cohort = .*?)\ntree", read_html(demo)[0])[1]
    exec(call, names := {"groupfa": gfa})
    assert names["cohort"].covariates == gfa.twin(covariates="cr(age, df=4)").covariates


def test_search_that_loses_to_the_baseline_says_so_first(demo):
    comparison = pd.DataFrame()
    comparison.attrs = {"folds": 5, "unrestricted": {"wins": True, "elpd_diff": -40, "dse": 9}}
    searched = replace(build_evidence(gfa.load(demo)), comparison=comparison)
    assert trust.build_banner(searched)[1][0].code == "unrestricted_covariance_wins"
    assert "groupfa.analyse(cohort" in next_steps.list_steps(searched)[0].call


def test_a_target_names_the_factors_and_its_call_reproduces_the_fit():
    cohort = simulate_two_groups()
    target = pd.DataFrame({"front": [1, 1, 1, 0, 0, 0], "back": [0, 0, 0, 1, 1, 1]}, cohort.regions)
    evidence = fit_with_evidence(cohort, 2, rotation=target, loadings="shared")
    assert describe_factors(evidence, brief=True)[0].fields["names"] == {1: "front", 2: "back"}
    again = eval(next_steps.format_reproduction(evidence), {"groupfa": gfa, "cohort": cohort})
    assert again.posterior["loadings"].equals(evidence.fit.tree.posterior["loadings"])


def test_a_users_own_model_is_not_given_our_priors_or_sampler(tree, twin):
    posterior = tree.posterior.to_dataset()[["loadings", "means", "noise_variance"]]
    posterior["extra"] = posterior["means"].isel(group=0, region=0, drop=True)
    foreign = gfa.from_pymc(xr.DataTree.from_dict({"posterior": posterior}), twin)
    with open_workers(1, None) as workers:
        evidence = collect_evidence(
            Fit.from_tree(foreign), gfa.tables(foreign), None, None, workers
        )
    assert list_method_codes(evidence) == {"user_priors": {}, "sampler": {"sampler": "pymc"}}
    assert trust.build_banner(evidence)[1][0].code == "checks_not_run"


@pytest.mark.slow
def test_an_own_factor_is_described_and_an_absent_one_is_called_so(tmp_path):
    cohort, rng = simulate_two_groups((150, 150), regions=10, factors=1), np.random.default_rng(0)
    common = rng.normal(size=(300, 1)) + rng.normal(size=(300, 10))
    own = np.outer(rng.normal(size=300) * cohort.labels, [1.5, -1.5] * 2 + [0] * 6)
    cohort = replace(cohort, values=(common + own) / 1.6)
    tree = gfa.fit(cohort, 1, loadings="scaled", own_factors=1, seed=0, progress=False)
    text = render_page(tree, tmp_path)
    evidence = build_evidence(tree)
    sentences = answer.describe_own_factors(evidence)
    assert index_by_code(sentences) == {
        "own_factor_present": {"groups": ["b"]},
        "own_factor_absent": {"groups": ["a"]},
    }
    *_, scaled, own = build_factor_section(evidence, {}).exhibits
    assert all(part in text for part in (*sentences, scaled.caption))
    assert text.count(f"{own.caption}</") == 2  # the figure's and the table's


@pytest.mark.slow
def test_rates_of_change_are_worded_as_such(tmp_path):
    cohort = gfa.read(gfa.visits_table(), "diagnosis", time="age", regions=["Left*"])
    text = render_page(
        tree := gfa.fit(cohort, 1, loadings="shared", seed=0, progress=False), tmp_path
    )
    first = text[: text.index("</header>")]
    evidence = build_evidence(tree, checked=True)
    findings = answer.describe_means(evidence, brief=True)
    assert [note.code for note in findings] == ["regions_differ"] * 2
    assert all(
        part in first
        for part in (*findings, *answer.describe_scan_error(evidence), RATE_UNIT, "Figure 1")
    )
    assert "mm³" not in first
    rate = gfa.tables(tree)["means"].iloc[-1]
    assert f"<td>{rate['mean_original']:.2f} ({rate['lower_original']:.2f} to" in text
    assert "Follow-up (years), mean (SD)" in text
    people = gfa.trial_size(tree).query("group == 'AD' and against == 'no change'")["people"].min()
    assert re.search(rf"<td>{people:.0f} \(\d+ to \d+\)</td>", text)
    codes = list_method_codes(evidence)
    assert codes["trial_size_method"] == gfa.trial_size(tree).attrs


def test_names_stay_text_and_identities_stay_out(awkward):
    raw, (words, cells) = (awkward / "report.html").read_text(encoding="utf-8"), read_word(awkward)
    assert not pd.read_csv(awkward / "checks.csv")["failed"].any()
    assert 'class="banner good"' in raw
    assert "MCI/AD &lt;b&gt;" in raw
    assert "MCI/AD <b>" not in raw
    assert set(AWKWARD) <= {row[0] for row in cells}
    for text in (raw, words, (awkward / "tables.tex").read_text(encoding="utf-8")):
        assert "subject != (withheld)" in text
        assert "person7x" not in text
        assert awkward.name not in text


@pytest.mark.slow
def test_latex_and_libreoffice_print_names_as_they_are(awkward, tmp_path):
    latex = [
        require_program("pdflatex"),
        "-interaction=nonstopmode",
        f"-output-directory={tmp_path}",
    ]
    office = [require_program("soffice"), f"-env:UserInstallation={(tmp_path / 'office').as_uri()}"]
    office += ["--headless", "--convert-to", "pdf", "--outdir", tmp_path]
    for words, file in ((latex, "tables.tex"), (office, "manuscript.docx")):
        subprocess.run([*words, file], cwd=awkward, check=True, capture_output=True)
        printed = (tmp_path / file).with_suffix(".pdf")
        text = subprocess.check_output(
            [require_program("pdftotext"), printed, "-"], encoding="utf-8"
        )
        assert [name for name in (*AWKWARD, "Table 3", "Figure 1") if name not in text] == []


@pytest.mark.slow
def test_without_a_report_nothing_is_drawn(tmp_path):
    words = ["demo", "--factors", "1", "--no-report", "--out", str(tmp_path)]
    script = f"import sys; from groupfa.cli import main; main({words}); print(list(sys.modules))"
    printed = subprocess.check_output([sys.executable, "-c", script], encoding="utf-8")
    assert answer.describe_means(build_evidence(gfa.load(tmp_path)), brief=True)[0] in printed
    assert "'matplotlib'" not in printed
