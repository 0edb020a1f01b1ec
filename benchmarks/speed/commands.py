"""Subcommands, in seconds. K is given, and `compare` takes two structures."""

from cohorts import write_as_table
from timing import GROUPFA, time_process

from groupfa.cli import COMMANDS


def run_benchmark(cohort, factors, folder):
    table, _ = write_as_table(cohort, folder)
    source = table, "--group", "group", "--icv", "none", "--regions", "volume*"
    fitting, saved = (*source, "--factors", factors, "--seed", 0), folder / "fit" / "fit.nc"
    two = "--structures", "group-means", "group-loadings"
    commands = {
        "demo": (["--seed", 0], "demo"),
        "inspect": (source, "inspect"),
        "summarise": ([*source, "--incomplete", "drop", "--smallest-group", 5], "site.json"),
        "fit --no-report": (fitting, "fit"),
        "fit": (fitting, "report"),
        "analyse --no-report": (fitting, "analyse"),
        "compare --no-report": ([*fitting, *two], "compare"),
        "predict": ([saved, table], "new.csv"),
        "simulate": ([saved], "synthetic.csv"),
    }
    assert {name.split()[0] for name in commands} == set(COMMANDS)
    return {
        name: time_process(GROUPFA, *name.split(), *words, "--out", folder / out)[0]
        for name, (words, out) in commands.items()
    }
