import pandas as pd
import pytest

from groupfa import cli

pytestmark = pytest.mark.usefixtures("scratch_directory")


def test_inspect_lists_all_excluded_subjects(table, capsys):
    table.to_csv("t.csv", index=False)
    flags = ["--group", "dx", "--groups", "well=CN", "ill=AD,MCI", "--where", "age >= 60"]
    assert cli.main(["inspect", "t.csv", *flags]) == 0
    output = capsys.readouterr().out
    assert f"well: {((table.dx == 'CN') & (table.age >= 60)).sum()}" in output
    assert all(f"    {subject}\n" in output for subject in table.subject[table.age < 60])


def test_formula_like_names_are_escaped(table):
    names = ["=1+1", "<b>", "$x$", "a/b"]
    table = table.assign(dx=names * 15, subject=[*names, *table.subject[4:]])
    table.rename(columns=dict(zip(table.columns[5:], names, strict=False))).to_csv(
        "t.csv", index=False
    )
    flags = ["--group", "dx", "--groups", *names, "--regions", *names, "--out", "out"]
    assert cli.main(["inspect", "t.csv", *flags]) == 0
    written = pd.read_csv("out/prepared.csv")
    for output in (written.subject[:4], written.group[:4], written.columns[2:6]):
        assert list(output) == ["'=1+1", *names[1:]]
