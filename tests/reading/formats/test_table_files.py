import numpy as np
import pandas as pd
import pyreadstat
import pytest
from reading.assertions import assert_refused, assert_same_cohort
from reading.synthetic_studies import REGIONS, read_rates

from groupfa import InputError, twin_table
from groupfa.reading import read
from groupfa.reading.formats.delimited_text import read_delimited
from groupfa.reading.formats.target_loadings import read_target
from groupfa.reading.tabular.audit import Audit


def format_spaced(number):
    return f"{number:,.1f}".replace(",", " ").replace(".", ",")


SAVED_VARIANTS = {
    "tabs": lambda t: t.to_csv(index=False, sep="\t").encode(),
    "spaces": lambda t: t.to_csv(index=False, sep=" ").encode(),
    "decimal comma": lambda t: t.to_csv(index=False, sep=";", decimal=",").encode(),
    "spaced thousands": lambda t: t.to_csv(
        index=False, sep=";", float_format=format_spaced
    ).encode(),
    "nul": lambda t: t.to_csv(index=False).replace("001,", "001\0,", 1).encode(),
    "byte-order mark": lambda t: t.to_csv(index=False).encode("utf-8-sig"),
    "utf-16": lambda t: t.to_csv(index=False, sep="\t").encode("utf-16"),
    "windows": lambda t: t.assign(town="Köln").to_csv(index=False).encode("cp1252"),
    "title": lambda t: b"Volumes\n\n" + t.to_csv(index=False).encode() + b",,,\n\n",
    "capitals": lambda t: t.rename(columns=str.upper).to_csv(index=False).encode(),
    "padded": lambda t: t.to_csv(index=False).replace(",", ", ").encode(),
    "row names": lambda t: t.set_index("subject").to_csv(index_label=False).encode(),
}


def test_synonymous_columns_and_transposed_table(use_case):
    use_case("two-spellings-zero-filled")
    cohort = read("allsegs.txt")
    assert (cohort.values.shape, np.isnan(cohort.values).sum()) == ((40, 15), 0)
    assert_same_cohort(cohort, read("transposed.txt"))


def test_sheets_are_joined(use_case):
    use_case("workbook-two-sheets")
    assert read("study.xlsx", sheet=["Left", "Right"]).values.shape == (30, 14)
    cohort = read("study.xlsx", "dx", clinical="study.xlsx", sheet=["Left", "Clinical"])
    assert (cohort.values.shape, len(cohort.groups)) == ((30, 7), 2)
    with assert_refused("sheet_not_found", sheets=["Rihgt"]):
        read("study.xlsx", sheet=["Left", "Rihgt"])


def test_target_with_typographic_minus_signs(tmp_path):
    """So many typographic minus signs make UTF-8 look less likely than a Windows encoding."""
    loadings, path = np.random.default_rng(0).normal(0, 0.5, (15, 3)).round(2), tmp_path / "t.csv"
    text = pd.DataFrame(loadings, twin_table().columns[-15:]).assign(blank=None).to_csv()
    path.write_text(text.replace(",-", ",\u2212") + "\n,,,,\n", encoding="utf-8")
    np.testing.assert_array_equal(read_target(path), loadings)
    path.write_text("region,limbic\nLeft-Amygdala,(0.7)\n")
    with assert_refused("invalid_target", column="limbic"):
        read_target(path)


@pytest.mark.parametrize("form", SAVED_VARIANTS)
def test_saved_variant_gives_same_cohort(table, tmp_path, form):
    path = tmp_path / ("t.txt" if form == "spaces" else "t.csv")
    path.write_bytes(SAVED_VARIANTS[form](table))
    assert_same_cohort(read(path, "dx"), read(table, "dx"))


def test_excel_and_parquet(table, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"a": ["notes"], "b": ["here"]}).to_excel(book, sheet_name="about")
        table.to_excel(book, sheet_name="data", index=False, startrow=1, startcol=1)
    table.to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        assert_same_cohort(read(tmp_path / name, "dx"), read(table, "dx"))


@pytest.mark.parametrize(
    "name",
    ["t.csv", "t.xlsx", "t.parquet", "t.nii.gz", "t.mgz", "t.json", "t.dta", "t.sav", "t.xml"],
)
@pytest.mark.parametrize("content", [None, b"", bytes(range(256))])
def test_missing_or_damaged_file_is_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError) as caught:
        read(tmp_path / name)
    assert caught.value.fields["path"] == str(tmp_path / name)
    assert "\n" not in str(caught.value)


def test_truncated_table_is_refused(table, tmp_path):
    (tmp_path / "t.csv").write_text(table.to_csv(index=False)[:-20])
    with assert_refused("ragged_row", row=61):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ","), ("\t", ",")])
def test_wide_table_with_title(table, tmp_path, separator, decimal):
    scores = pd.DataFrame(np.full((len(table), 600), 1.25)).add_prefix(
        "score, at the first visit, of test "
    )
    text = table.join(scores).to_csv(sep=separator, decimal=decimal, index=False)
    (tmp_path / "t.csv").write_text("Export of 3 May, all visits\n" + text)
    wide = read(tmp_path / "t.csv", "dx")
    np.testing.assert_allclose(wide.values, read(table, "dx").values)
    assert (wide.clinical.filter(like="score") == 1.25).sum().sum() == scores.size


def test_unclosed_quote_is_refused(table, tmp_path):
    table["note"] = ["fine"] * 30 + ['"moved'] + ["fine"] * 29
    table.to_csv(tmp_path / "t.csv", index=False, quoting=3)
    with assert_refused("unclosed_quote", value="moved"):
        read(tmp_path / "t.csv")
    table.assign(note="two,\nlines").to_csv(tmp_path / "t.csv", index=False)
    assert len(read(tmp_path / "t.csv").subjects) == 60


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_late_non_ascii_character_is_decoded(tmp_path, encoding):
    rows = [f"s{i},{'x' * 1000}\n" for i in range(4700)]
    (tmp_path / "t.csv").write_text("".join(["id,town\n", *rows, "z,Köln\n"]), encoding=encoding)
    assert read_delimited(tmp_path / "t.csv", Audit()).town.iloc[-1] == "Köln"


@pytest.mark.parametrize(
    ("name", "write"), [("t.sav", pyreadstat.write_sav), ("t.dta", pyreadstat.write_dta)]
)
def test_value_labels_replace_codes(table, tmp_path, name, write):
    clinical = table[["subject", "age"]].assign(dx=table.dx.map({"CN": 1, "MCI": 2, "AD": 3}))
    labels = {"dx": {1: "CN", 2: "MCI", 3: "AD"}, "age": {89: "89 or over"}}
    write(clinical, str(tmp_path / name), variable_value_labels=labels)
    cohort = read(
        table.drop(columns=["dx", "age"]), "dx", clinical=tmp_path / name, covariates="age"
    )
    assert_same_cohort(cohort, read(table, "dx", covariates="age"))


def test_bids_sessions_files(visits, tmp_path):
    visits = visits.assign(
        subject="sub-" + visits.subject, session_id="ses-0" + visits.visit.astype(str)
    )
    participants = visits.query("visit == 1")[["subject", "dx", "age"]].round()
    participants.rename(columns={"subject": "participant_id"}).to_csv(
        tmp_path / "participants.tsv", sep="\t", index=False
    )
    for subject, sessions in visits.groupby("subject"):
        (tmp_path / subject).mkdir()
        sessions[["session_id", "age"]].to_csv(
            tmp_path / subject / f"{subject}_sessions.tsv", sep="\t", index=False
        )
    scans = visits[list(REGIONS)].set_axis(visits.subject + "_" + visits.session_id + "_T1w")
    paths = sorted(tmp_path.glob("*/*.tsv"))
    diagnoses = participants[["subject", "dx"]]
    for source, clinical in ((scans, tmp_path), ([scans, *paths[1:]], [diagnoses, paths[0]])):
        assert_same_cohort(read_rates(source, clinical=clinical), read_rates(visits))


def test_qdec_comments_and_mixed_whitespace(table, tmp_path):
    rows = [
        f" {subject} \t  {dx}\n#{subject}x  AD\n"
        for subject, dx in table[["subject", "dx"]].to_numpy()
    ]
    (tmp_path / "qdec.table.dat").write_text("".join(["#study\nfsid\tdx \n", *rows]))
    cohort = read(table.drop(columns="dx"), "dx", clinical=tmp_path / "qdec.table.dat")
    assert_same_cohort(cohort, read(table, "dx"))
    assert cohort.set_aside.empty
