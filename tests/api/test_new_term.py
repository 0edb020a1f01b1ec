"""A term that is added to `TERMS` works everywhere, with no other edit."""

from argparse import ArgumentParser

import numpy as np
import pytest
from error_codes import raises_code
from examples import compute_mean_and_error, compute_z_limit, simulate_two_groups

import groupfa as gfa
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.text.model_methods import describe_model
from groupfa.api.model_selection import screen_models
from groupfa.api.reporting import collect_evidence
from groupfa.cli.options.model_options import add_model_options, parse_model_keywords
from groupfa.models.base.distributions import Normal
from groupfa.models.base.term import Option, SearchStage, Term
from groupfa.models.base.variable import Variable
from groupfa.models.inference.term_kernels import TERM_KERNELS
from groupfa.models.inference.term_kernels.term_kernel import ALL_MOVES, TermKernel
from groupfa.models.runtime.workers import Workers
from groupfa.models.terms import OPTIONS, TERMS
from groupfa.search.evaluation_cache import EvaluationCache

SITE_SD = 2.0


class Sites(Term):
    """It has no kernel. The data say nothing of its variables, which keep their priors."""

    def list_variables(self):
        return [
            Variable("site_shift", ("site",), "the sites' shifts", Normal(SITE_SD)),
            Variable("family_shift", ("family",), "the families'", Normal(1), is_shareable=False),
        ]

    def list_coordinates(self):
        return {"site": ["x", "y", "z"], "family": ["Smith", "Jones"]}

    def describe_model(self):
        return ["Sites were shifted."]


class Switchable(Term):
    """It has an option, and changes nothing in the model."""

    options = (Option("shape", "flat", "A toy.", ("flat", "bent"), stage=SearchStage.NOISE_MODEL),)
    label = "bent"

    @property
    def is_enabled(self):
        return self.structure["shape"] == "bent"


class SwitchableKernel(TermKernel):
    permitted_moves = ALL_MOVES


def register_term(monkeypatch, term):
    for module in ("specification", "variables"):
        monkeypatch.setattr(f"groupfa.models.definition.{module}.TERMS", (*TERMS, term))
    for option in term.options:
        monkeypatch.setitem(OPTIONS, option.name, option)


@pytest.mark.parametrize("function", ["estimate", "analyse", "ladder"])
def test_term_without_kernel_is_refused_where_only_kernels_serve(function, monkeypatch):
    register_term(monkeypatch, Sites)
    with raises_code("term_needs_nuts", purpose=function, terms=["Sites"]):
        getattr(gfa, function)(simulate_two_groups(), 1)


@pytest.mark.slow
def test_term_without_kernel_is_sampled_by_nuts(monkeypatch, tmp_path):
    register_term(monkeypatch, Sites)
    tree = gfa.fit(simulate_two_groups(), 2, loadings="shared", seed=0, progress=False)
    assert (tree.attrs["sampler"], tree.attrs["converged"]) == ("nuts", 1)
    mean, error = compute_mean_and_error(tree.posterior["site_shift"] ** 2)
    assert np.abs((mean - SITE_SD**2) / error).max() < compute_z_limit(3)

    tables = gfa.tables(tree)
    assert tables["site_shift"]["site"].tolist() == ["x", "y", "z"]
    assert "site_shift" in set(gfa.prior_sensitivity(tree)["variable"])
    evidence = collect_evidence(Fit.from_tree(tree), tables, None, None, None)
    assert "Sites were shifted." in describe_model(evidence)

    gfa.save(tree, tmp_path / "fit.nc", subjects=False)
    assert "site_shift" in gfa.load(tmp_path / "fit.nc").posterior
    assert b"Smith" not in (tmp_path / "fit.nc").read_bytes()

    with pytest.warns(gfa.ConvergenceWarning):  # too few draws for PSIS, so each needs a refit
        result = gfa.loo(tree.isel(draw=slice(5)))
    assert (result.warning, result.refitted) == (True, [])


@pytest.mark.parametrize("has_kernel", [True, False])
def test_search_tries_staged_option_if_its_term_has_a_kernel(has_kernel, monkeypatch):
    register_term(monkeypatch, Switchable)
    if has_kernel:
        monkeypatch.setitem(TERM_KERNELS, Switchable, SwitchableKernel)
    fixed = {
        "factors": 1,
        "loadings": "shared",
        "noise": "shared",
        "tails": "normal",
        "own_factors": 0,
    }
    state, _ = screen_models(
        simulate_two_groups(), None, fixed, EvaluationCache(Workers(1), None, False)
    )
    assert ("shared loadings, bent, K=1" in {model.name for model in state.elpd}) == has_kernel


def test_option_becomes_a_flag(monkeypatch):
    register_term(monkeypatch, Switchable)
    add_model_options(parser := ArgumentParser(), single=True)
    options = parser.parse_args(["--shape", "bent", "--out", "results"])
    assert parse_model_keywords(options)["shape"] == "bent"
