"""The manual's examples run as written."""

import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import groupfa as gfa
from groupfa.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    pytest.param(language, code, id=f"{page.name}-{language}")
    for page in PAGES
    for language, code in re.findall(
        r"```(python|sh)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL
    )
    if language == "python" or code.startswith("groupfa ")
]


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    """The synthetic twin under each name that the manual gives a user's files."""
    monkeypatch.chdir(tmp_path)
    table = gfa.twin_table()
    table.to_csv("volumes.csv", index=False)
    gfa.visits_table().to_csv("visits.csv", index=False)
    ids = [f"OAS1_{i:04d}_MR1" for i in range(len(table))]
    table.iloc[:, 5:].set_axis(ids).to_csv(
        "aseg_volume.tsv", sep="\t", index_label="Measure:volume"
    )
    clinical = pd.DataFrame(
        {"ID": ids, "sex": table["sex"], "dx": np.where(table["diagnosis"] == "NL", "CN", "AD")}
    )
    clinical["CDR"] = (
        table["diagnosis"].map({"NL": 0, "vAD": 0.5, "AD": 1}).where(table["MMSE"].notna())
    )
    for name in ("clinical.csv", "oasis_cross-sectional.csv"):
        clinical.to_csv(name, index=False)
    clinical.to_csv("participants.tsv", sep="\t", index=False)
    main(
        shlex.split(
            "summarise aseg_volume.tsv --clinical clinical.csv --group dx --where 'sex == F' "
            "--out south.json"
        )
    )


@pytest.mark.usefixtures("users_files")
@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_example(language, code, capsys):
    capsys.readouterr()
    if language == "python":
        exec(code, {})
    for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
        words = shlex.split(line)[1:]
        assert main(words + ["--no-report"] * (words[0] == "fit")) == 0
    assert capsys.readouterr().out


@pytest.mark.parametrize("module", [gfa, gfa.paper, gfa.plots], ids=lambda module: module.__name__)
def test_every_public_function_shows_its_signature_and_help(module):
    for function in filter(inspect.isfunction, (getattr(module, name) for name in module.__all__)):
        assert str(inspect.signature(function)).startswith("(")
        assert function.__doc__, function
