import json

import numpy as np
import pytest
from reading.assertions import assert_refused

from groupfa import cli
from groupfa.reading import read, read_new, summarise

pytestmark = pytest.mark.usefixtures("scratch_directory")


@pytest.mark.parametrize("method", ["covariate", "ratio"])
def test_pooled_summaries_equal_pooled_rows(table, method):
    table["dx"] = ["AD", "CN"] * 30
    table[:24].to_csv("a.csv", index=False)
    table[24:].rename(columns={"Brain-Stem": "brainstem", "eTIV": "ICV"}).to_csv(
        "b.csv", index=False
    )
    for site in "ab":
        assert (
            cli.main(
                [
                    "summarise",
                    f"{site}.csv",
                    "--group",
                    "dx",
                    "--icv-method",
                    method,
                    "--log",
                    "*Hipp*",
                    "--out",
                    f"{site}.json",
                ]
            )
            == 0
        )
    pooled, rows = (
        read(["a.json", "b.json"], covariates="auto"),
        read(table, "dx", icv_method=method, log="*Hipp*"),
    )
    assert (pooled.groups, pooled.pairs, pooled.values.shape) == (rows.groups, rows.pairs, (0, 5))
    np.testing.assert_allclose([pooled.centre, pooled.scale], [rows.centre, rows.scale])
    for i in range(2):
        subset = np.hstack([rows.design, rows.values])[rows.labels == i]
        assert pooled.counts[i] == len(subset)
        np.testing.assert_allclose(pooled.moments.mean[i], subset.mean(axis=0))
        np.testing.assert_allclose(pooled.moments.covariance[i], np.cov(subset.T))
    new = read_new(table, pooled.recipe.to_json())
    np.testing.assert_allclose(
        np.hstack([new.design, new.values]), np.hstack([rows.design, rows.values])
    )
    with assert_refused("summary_repeated"):
        read(["a.json", "a.json"])
    with assert_refused("rows_required", options=["covariates"]):
        read("a.json", covariates="age")


def test_format_1_summary_keeps_ratio_method(table, tmp_path):
    rows = read(table, "dx", icv_method="ratio")
    saved = {k: v for k, v in summarise(rows).items() if k not in ("covariates", "logged")}
    (tmp_path / "a.json").write_text(json.dumps(saved | {"format": "groupfa-summary-1"}))
    new = read_new(table, read("a.json").recipe)
    np.testing.assert_allclose(new.values, rows.values)


def test_small_group_is_not_exported(table, tmp_path, capsys):
    table[:30].to_csv("t.csv", index=False)
    assert cli.main(["summarise", "t.csv", "--group", "dx", "--out", "s.json"]) == 2
    with assert_refused("group_too_small_to_share", groups=["CN", "AD"]):
        summarise(read("t.csv", "dx"))
    assert not (tmp_path / "s.json").exists()


def test_incompatible_summaries_are_refused(table, tmp_path):
    for name, part, method in (("a", table[:30], "ratio"), ("b", table[30:], "none")):
        (tmp_path / f"{name}.json").write_text(json.dumps(summarise(read(part, icv_method=method))))
    with assert_refused("summaries_incompatible"):
        read("*.json")
