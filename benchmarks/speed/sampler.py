"""Worst rotation-free ESS for each CPU-second, beside tuned nutpie started in the best mode."""

import time
from dataclasses import replace

import numpy as np
from peers import build_tuned_model, compute_min_ess, run_nutpie

import groupfa as gfa
from groupfa.models.runtime.threads import limit_blas_threads

_SEEDS, _PEER_SEEDS = 5, 3
_MAX_REPEATED_SECONDS = 100  # seconds of one nutpie run


def run_benchmark(cohort, factors, _):
    whole = ~np.isnan(cohort.values).any(axis=1)  # the peer cannot take a missing cell
    cohort = replace(
        cohort,
        subjects=tuple(np.array(cohort.subjects)[whole]),
        **{name: getattr(cohort, name)[whole] for name in ("values", "labels", "design")},
    )
    sampler, entire, speed_up = [], [], []
    for seed in range(_SEEDS):
        before = time.process_time()
        tree = gfa.fit(cohort, factors, seed=seed, cores=1, progress=False)
        spent, ess = time.process_time() - before, compute_min_ess(tree.posterior)
        sampler.append(ess / tree.posterior.attrs["sampling_cpu_time"])
        entire.append(ess / spent)
        two = gfa.fit(cohort, factors, seed=seed, cores=2, progress=False)
        speed_up.append(tree.posterior.sampling_time / two.posterior.sampling_time)

    best = int(tree.modes["weight"].argmax("mode"))
    chain, draw = np.argwhere(tree.sample_stats["mode"].values[..., 0] == best)[-1]
    start = {k: v.values for k, v in tree.posterior.isel(chain=chain, draw=draw).data_vars.items()}
    peer, model = [], build_tuned_model(cohort.values, cohort.labels, factors)
    for seed in range(_PEER_SEEDS):
        with limit_blas_threads():
            draws, spent = run_nutpie(model, start, seed)
        peer.append(compute_min_ess(draws) / spent)
        if spent > _MAX_REPEATED_SECONDS:
            break
    return {
        "nutpie": np.median(peer),
        "nutpie runs": len(peer),
        "nutpie at its best": max(peer),
        "the sampler": np.median(sampler),
        "the whole fit": np.median(entire),
        "the sampler over nutpie": np.median(sampler) / np.median(peer),
        "the whole fit over nutpie": np.median(entire) / np.median(peer),
        "two cores over one": np.median(speed_up),
        "two cores over one, at worst": min(speed_up),
    }
