"""python with_miceforest.py FOLDER DRAWS THREADS SEED...

Completes FOLDER/SEED.csv into FOLDER/SEED.out.csv, draw after draw, and prints the seconds.
It imports nothing of this project, so that it can run in another environment.
"""

import sys
import time
from pathlib import Path

import pandas as pd
from miceforest import ImputationKernel

ITERATIONS = 5  # it has no default, and this is mice's


def main(folder: str, draws: str, threads: str, *seeds: str) -> None:
    for seed in seeds:
        gappy = pd.read_csv(Path(folder, f"{seed}.csv"))
        gappy = gappy.astype(dict.fromkeys(gappy.select_dtypes(exclude="number"), "category"))
        start = time.perf_counter()
        kernel = ImputationKernel(gappy, num_datasets=int(draws), random_state=int(seed))
        kernel.mice(ITERATIONS, num_threads=int(threads))
        completions = [kernel.complete_data(draw) for draw in range(int(draws))]
        print(time.perf_counter() - start)
        pd.concat(completions).to_csv(Path(folder, f"{seed}.out.csv"), index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
