"""Public functions, in seconds. A figure is drawn and saved as PNG.

What needs rates of change, own factors or an atlas is timed on the bundled synthetic tables.
"""

import numpy as np
from cohorts import write_as_table
from timing import time_call

import groupfa as gfa
from groupfa import paper, plots


def run_benchmark(cohort, factors, folder):
    table, reading = write_as_table(cohort, folder)
    seconds = {}

    def time(name, *arguments, **keywords):
        module, _, function = name.rpartition(".")
        call = getattr(getattr(gfa, module) if module else gfa, function)
        seconds[name], result = time_call(call, *arguments, **keywords)
        return result

    time("twin_table")
    time("twin")
    cohort = time("read", table, **reading)
    time("describe", cohort)
    time("read_new", table, cohort.recipe)
    time("summarise", gfa.read(table, **reading, incomplete="drop"), smallest_group=5)
    model = time("build_model", cohort, factors)
    time("starting_values", model, seed=0)
    time("estimate", cohort, factors, seed=0)
    tree = time("fit", cohort, factors, seed=0, progress=False)
    for name in ("tables", "differences", "prior_sensitivity", "simulate", "predictive"):
        time(name, tree)
    time("from_pymc", tree, cohort, model)
    loo, checks = time("loo", tree), time("check", tree)
    time("predict", tree, table)
    time("save", tree, folder / "fit.nc")
    time("load", folder / "fit.nc")
    time("report", tree, folder / "report.html")
    shared = gfa.fit(cohort, factors, loadings="shared", seed=0, progress=False)
    ranking = time("compare", {"free": tree, "shared": shared})
    time("ladder", cohort, [factors], seed=0, progress=False)
    fitting = {"seed": 0, "progress": False}
    time("analyse", cohort, factors, **fitting)
    rates = gfa.fit(gfa.read(time("visits_table"), "diagnosis", time="age"), 2, **fitting)
    time("trial_size", rates)
    scaled = gfa.fit(gfa.twin(), 2, loadings="scaled", own_factors=1, **fitting)
    time("icv_sensitivity", table, factors, fitting=fitting, **reading | {"icv": "eTIV"})

    outcome = np.random.default_rng(0).normal(size=len(cohort.subjects))
    for name in ("anova", "choose_factors", "group_profiles", "scree"):
        time(f"paper.{name}", cohort)
    for name in ("loading_agreement", "reestimated_proportions", "score_normality"):
        time(f"paper.{name}", tree)
    time("paper.scores_against", tree, outcome)
    curve = time("paper.likelihood_curve", cohort, [factors])

    figures = {
        "brain": [scaled],
        "factor_variances": [scaled],
        "own_loadings": [scaled],
        "trajectories": [rates],
        "calibration": [loo],
        "comparison": [ranking],
        "likelihood_curve": [curve],
        "pareto_k": [tree, loo],
        "predictive": [tree, checks],
        "profiles": [cohort],
        "residual_correlations": [tree, checks],
        "scores_against": [tree, outcome, "outcome"],
        "scree": [cohort],
    }
    for name in sorted(set(plots.__all__) - {"save"}):
        figure = time(f"plots.{name}", *figures.get(name, [tree]))
        seconds[f"plots.{name}"] += time_call(plots.save, figure, folder / name, ["png"])[0]

    public = [name for name in gfa.__all__ if name.islower() and callable(getattr(gfa, name))]
    untimed = {*public, *(f"paper.{name}" for name in paper.__all__)} - set(seconds)
    assert not untimed, untimed
    return seconds
