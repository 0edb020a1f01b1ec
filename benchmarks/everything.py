"""Time every public function and subcommand, beside the peers, on inputs of every shape.

Times are wall seconds with warm caches, and commands include start-up. All parts on all inputs
take over an hour.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from cohorts import INPUTS
from speed import commands, functions, point, reading, sampler, sizes, twin

import groupfa as gfa

PARTS = {"functions": functions, "commands": commands, "point": point, "sampler": sampler}
WHOLE = {"twin": twin, "sizes": sizes, "reading": reading}  # these have inputs of their own


def run_measurement(measure, *arguments):
    with tempfile.TemporaryDirectory() as scratch:
        return measure(*arguments, Path(scratch))


def print_table(title, columns):
    table = pd.DataFrame(columns).to_string(float_format="{:.4g}".format, na_rep="")
    print(f"\n{title}\n{table}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--sizes", nargs="+", choices=sizes.CASES, default=list(sizes.CASES))
    parts = [*PARTS, *WHOLE]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    gfa.fit(gfa.twin(), 1, progress=False)  # loads the libraries and the kernels
    for part in options.parts:
        if part in WHOLE:
            arguments = [options.sizes] if part == "sizes" else []
            print_table(WHOLE[part].__doc__, run_measurement(WHOLE[part].run_benchmark, *arguments))
            continue
        cohorts = ((name, *INPUTS[name]) for name in options.inputs)
        results = {
            name: run_measurement(PARTS[part].run_benchmark, read(), k) for name, read, k in cohorts
        }
        print_table(PARTS[part].__doc__, results)
