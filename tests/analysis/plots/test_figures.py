import io
import shutil
import subprocess
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from error_codes import raises_code
from examples import simulate_two_groups
from matplotlib.figure import Figure
from matplotlib.text import Text

import groupfa as gfa
from groupfa.analysis.base.plain_names import (
    format_covariate_name,
    format_group_names,
    format_region_names,
)
from groupfa.analysis.plots.anatomy import map_regions_to_atlases
from groupfa.analysis.plots.style import apply_style


def make_prediction(**deviations):
    labels = {"subject": ["someone"], "region": list(deviations)}
    values = xr.DataArray([list(deviations.values())], labels)
    return xr.Dataset({"deviations": values}, attrs={"reference": "NL", "interval": 0.95})


def find_painted_centre(figure, hue):
    """The middle of what is strongly red or blue, across and up, in the map's own inches."""
    (shapes,) = figure.axes[0].collections
    red, _, blue, _ = shapes.get_facecolors().T
    chosen = np.flatnonzero((red - blue if hue == "red" else blue - red) > 0.2)
    return np.vstack([shapes.get_paths()[i].vertices for i in chosen]).mean(axis=0)


def collect_labels(figure):
    return {label.get_text(): label for label in figure.findobj(Text)}


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("Left-Hippocampus", "Right-Hippocampus"),
        ("Lamyg", "Ramyg"),
        ("lh_precuneus_thickness", "rh_precuneus_thickness"),
        ("L_entorhinal_thickavg", "R_entorhinal_thickavg"),
        ("lh_G&S_subcentral_volume", "rh_G_and_S_subcentral_volume"),
    ],
)
def test_the_left_of_the_brain_is_drawn_under_the_word_left(left, right):
    figure = gfa.plots.brain(make_prediction(**{right: -4, left: 4}))
    sides = {
        text.split(",")[0]: label.get_position()[0]
        for text, label in collect_labels(figure).items()
    }
    middle = (sides["Left"] + sides["Right"]) / 2
    assert (
        max(find_painted_centre(figure, "red")[0], sides["Left"])
        < middle
        < find_painted_centre(figure, "blue")[0]
    )


@pytest.mark.parametrize(
    ("front", "back"),
    [
        ("{}h_parsorbitalis_area", "{}h_supramarginal_area"),
        ("{}h_G_front_middle_area", "{}h_G_pariet_inf-Angular_area"),
        ("{}amyg", "{}hippo"),
    ],
)
def test_each_side_is_seen_from_outside(front, back):
    for side, forwards in (("l", -1), ("r", 1)):
        figure = gfa.plots.brain(make_prediction(**{front.format(side): 4, back.format(side): -4}))
        assert (
            np.sign(find_painted_centre(figure, "red")[0] - find_painted_centre(figure, "blue")[0])
            == forwards
        )


def test_every_region_of_freesurfers_tables_has_a_place_and_a_name(shared, twin):
    files = [f"{h}h_{atlas}.tsv" for atlas in ("a2009s_volume", "aparc_thickness") for h in "lr"]
    headers = [pd.read_csv(shared / "data/aomic" / name, sep="\t", nrows=0) for name in files]
    columns = [c for header in headers for c in header if c[2] == "_" and "Mean" not in c]
    found, others = map_regions_to_atlases([*twin.regions, *columns])
    assert ([len(places) for places in found.values()], others) == ([68, 148, 15], [])
    assert not any("_" in name for name in format_region_names(columns).values())


def test_only_what_is_uncertain_is_hatched():
    figure = gfa.plots.brain(make_prediction(Lhippo=-3, Rhippo=1))
    *_, hatched, outlined = figure.axes[0].patches
    assert (bool(hatched.get_hatch()), bool(outlined.get_hatch())) == (True, False)
    np.testing.assert_allclose(
        outlined.get_path().vertices.mean(axis=0), find_painted_centre(figure, "blue")
    )
    figure.savefig(drawing := io.StringIO(), format="svg")
    assert "someone" not in drawing.getvalue()


def test_regions_of_no_atlas_are_still_drawn(tree):
    assert "Left lateral ventricle" in collect_labels(
        gfa.plots.brain(make_prediction(Lhippo=1, LLatVent=2))
    )
    assert gfa.plots.brain(make_prediction(x1=1, x2=2)).axes[0].images
    assert {"vAD", "AD", "Difference from NL (%)"} <= set(
        collect_labels(gfa.plots.brain(tree, "differences"))
    )
    for code, wrong in (
        ("invalid_choice", {"show": "deviations"}),
        ("inapplicable_option", {"subject": "x"}),
        ("unknown_label", {"groups": ["x"]}),
        ("unknown_label", {"factors": [4]}),
    ):
        with raises_code(code):
            gfa.plots.brain(tree, **wrong)


def test_the_columns_of_the_design_have_plain_names():
    cohort = gfa.twin(covariates="auto")
    names = [format_covariate_name(cohort, column) for column in cohort.covariates]
    assert names[:3] == [f"age, curve term {term}" for term in (1, 2, 3)]
    assert not any("[" in name for name in names)


def test_plain_names():
    columns = ["Lhippo", "Brain-Stem", "rh_bankssts_thickness", "x1", "Lput", "Left-Putamen"]
    plain = ["Left hippocampus", "Brain stem", "Right STS banks thickness", *columns[3:]]
    assert list(format_region_names(columns).values()) == plain
    table = gfa.twin_table().assign(
        CDR=lambda t: t["diagnosis"].map({"NL": 0, "vAD": 0.5, "AD": 1})
    )
    assert format_group_names(gfa.read(table, "CDR"))["0.5"] == "CDR 0.5"


def test_figures_put_sides_together_and_keep_each_groups_colour():
    cohort = replace(simulate_two_groups(), pairs=((4, 0),), groups=("NL", "MCI/AD"))
    tree = gfa.fit(cohort, 2, seed=0, progress=False)
    both, one = gfa.plots.loading_intervals(tree).axes[0], gfa.plots.contrasts(tree).axes[0]
    assert [t.get_text() for t in both.get_yticklabels()][:3] == ["region5", "region1", "region2"]
    colour = [{line.get_label(): line.get_color() for line in axis.lines} for axis in (both, one)]
    assert colour[0]["MCI/AD"] == colour[1]["MCI/AD"] != colour[0]["NL"]
    np.testing.assert_allclose(
        both.lines[0].get_xdata()[1], tree.posterior["loadings"][:, :, 0, 0, 0].mean()
    )
    for draw in (gfa.plots.traces, gfa.plots.ranks):
        assert len(draw(tree).axes[0].lines) == 4


def test_names_in_other_scripts_keep_their_glyphs(tmp_path):
    if not (shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh"])):
        pytest.skip("no Chinese font is installed")
    cohort = replace(
        simulate_two_groups(), groups=("对照组", "患者"), regions=tuple("海马丘脑壳核")
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        gfa.plots.save(gfa.plots.profiles(cohort), tmp_path / "profiles")


def test_overlapping_calls_restore_the_users_settings():
    before, first_in, second_in = mpl.rcParams["font.size"], threading.Event(), threading.Event()

    @apply_style
    def first():
        first_in.set()
        second_in.wait(0.2)
        return Figure()

    @apply_style
    def second(earlier):
        second_in.set()
        earlier.result()
        return Figure()

    with ThreadPoolExecutor(1) as pool:
        earlier = pool.submit(first)
        first_in.wait()
        second(earlier)
    assert mpl.rcParams["font.size"] == before


def count_markers(figure):
    return sum(
        len(line.get_xdata())
        for axis in figure.axes
        for line in axis.lines
        if line.get_marker() != "None"
    )


def test_figures_have_no_point_for_a_person_unless_asked(twin, tree):
    measure = twin.clinical["MMSE"].astype(float)
    assert (
        count_markers(gfa.plots.scores_against(tree, measure, "MMSE", subjects=True))
        == 2 * measure.count()
    )
    assert (
        0
        < count_markers(gfa.plots.scores_against(tree, measure, "MMSE"))
        <= 2 * measure.count() / 10
    )
    histogram = gfa.plots.pareto_k(tree, gfa.loo(tree))
    assert count_markers(histogram) == 0
    assert sum(bar.get_height() for bar in histogram.axes[0].patches) == 403


def test_loo_pit_draws_each_groups_scaled_ecdf(twin, tree):
    checks = gfa.check(tree)
    (axis,) = gfa.plots.loo_pit(tree, checks, ["Brain-Stem"]).axes
    for index, line in enumerate(axis.lines):
        pit = checks.pit.sel(region="Brain-Stem").values[twin.labels == index]
        assert line.get_ydata()[50] == pytest.approx((np.mean(pit < 0.5) - 0.5) * len(pit) ** 0.5)
    assert len(axis.lines) == 3
    assert len(gfa.plots.loo_pit(tree, checks).axes) == 12
    assert len(gfa.plots.predictive(tree, checks, 4).axes) == 8
