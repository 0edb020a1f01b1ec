"""Every public function refuses an argument of the wrong type with an `InputError`."""

import inspect

import numpy as np
import pandas as pd
import pytest
from error_codes import raises_code
from examples import simulate_two_groups

import groupfa as gfa
from groupfa.analysis.base.argument_checks import require_types

# These have no annotated parameter, or are checked where tables are read.
EXEMPT = {"read", "read_new", "summarise", "describe", "twin", "twin_table", "visits_table"}
FUNCTIONS = {
    f"{module.__name__}.{name}": function
    for module in (gfa, gfa.paper, gfa.plots)
    for name in module.__all__
    if inspect.isfunction(function := getattr(module, name)) and name not in EXEMPT
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_refuses_wrong_types(name):
    for parameter in inspect.signature(FUNCTIONS[name]).parameters.values():
        if parameter.kind is not parameter.VAR_KEYWORD and parameter.name != "cluster":
            for value in (object(), [object()], 1j):
                with raises_code("wrong_argument_type", argument=parameter.name):
                    FUNCTIONS[name](**{parameter.name: value})


def test_plausible_mistakes_name_the_argument(tree, twin, tmp_path):
    mistakes = [
        ("sizes", lambda: gfa.simulate(tree, 100)),
        ("cohort", lambda: gfa.analyse(gfa.twin_table())),
        ("factors", lambda: gfa.fit(twin, [1, 2])),
        ("paired", lambda: gfa.fit(twin, 1, paired="no")),
        ("reliability", lambda: gfa.fit(twin, 1, reliability="0.9")),
        ("rotation", lambda: gfa.fit(twin, 1, rotation=[[1], [1, 2]])),
        ("prevalence", lambda: gfa.fit(twin, 1, priors={"prevalence": "equal"})),
        ("draws", lambda: gfa.analyse(twin, draws="500")),
        ("tails", lambda: gfa.ladder(twin, tails=True)),
        ("trees", lambda: gfa.compare([tree, tree])),
        ("overwrite", lambda: gfa.save(tree, tmp_path / "fit.nc", overwrite="no")),
        ("measure", lambda: gfa.report(tree, tmp_path / "report.html", measure="MMSE")),
        ("measure", lambda: gfa.paper.scores_against(tree, twin.clinical[["MMSE"]].astype(float))),
        ("priors", lambda: gfa.fit(twin, 1, priors=pd.Series({"mean_scale": 1}))),
        ("regions", lambda: gfa.plots.means(tree, "Brain-Stem")),
    ]
    for argument, call in mistakes:
        with raises_code("wrong_argument_type", argument=argument):
            call()
    with raises_code("parameter_not_numeric", parameter="loadings"):
        gfa.simulate({"loadings": "strong", "noise_variance": 1}, [3])


def test_unknown_labels_and_wrong_tables_are_refused(tree, tmp_path):
    plots = [gfa.plots.loadings, gfa.plots.contrasts, gfa.plots.correlations, gfa.plots.traces]
    for draw in plots:
        for argument in {"regions", "groups", "factors"} & set(inspect.signature(draw).parameters):
            with raises_code("unknown_label", argument=argument):
                draw(tree, **{argument: [9 if argument == "factors" else "unknown"]})
    for argument in ("comparison", "head_size"):
        with raises_code("wrong_table", argument=argument):
            gfa.report(tree, tmp_path / "report.html", **{argument: gfa.twin_table()})


def test_numpy_and_pandas_values_are_accepted(tree):
    for sizes in (np.array([3, 2, 1]), pd.Series({"NL": 3, "vAD": 2, "AD": 1}), range(3, 0, -1)):
        assert gfa.simulate(tree, sizes, seed=np.int64(0)).counts.tolist() == [3, 2, 1]
    options = {"paired": np.True_, "interval": np.float32(0.9), "rotation": [[1], [0]]}
    require_types(
        gfa.fit, options | {"cohort": simulate_two_groups(), "reliability": {"a": {"a": 0.9}}}
    )
    require_types(gfa.ladder, {"factors": iter([1, 2]), "structures": {"pooled"}})


def test_convergence_warning_points_at_the_caller():
    with pytest.warns(gfa.ConvergenceWarning) as caught:
        gfa.predict(
            gfa.fit(cohort := simulate_two_groups(), 1, draws=10, seed=0, progress=False), cohort
        )
    assert [warning.filename for warning in caught] == [__file__] * 2
