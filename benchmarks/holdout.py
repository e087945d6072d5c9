"""Train a recipe from an empty store, and score its holdout.

python benchmarks/holdout.py telstra --data DIR
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from cases import LOADERS
from memory import PeakMemory

from foldloom.flows import train
from foldloom.spec.document import read_spec_document


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=LOADERS)
    parser.add_argument("--data", type=Path, required=True, help="holds one directory per data set")
    parser.add_argument("--spec", help="another file in the recipe's directory")
    parser.add_argument(
        "--without", nargs="+", default=[], metavar="KEY", help="spec keys to remove"
    )
    parser.add_argument("--cv-only", action="store_true", help="for choosing settings")
    parser.add_argument("--preset", default="standard")
    arguments = parser.parse_args()
    case = LOADERS[arguments.case](arguments.data)
    with tempfile.TemporaryDirectory() as temporary_directory, PeakMemory() as memory:
        os.environ["FOLDLOOM_HOME"] = temporary_directory
        start = time.perf_counter()
        spec = read_spec_document(case.spec.with_name(arguments.spec or case.spec.name)).data
        spec = {key: value for key, value in spec.items() if key not in arguments.without}
        result = train(
            spec,
            case.tables,
            data=case.directory,
            out=Path(temporary_directory, "out"),
            preset=arguments.preset,
        )
        seconds = time.perf_counter() - start
        print(result.leaderboard.drop(columns=["kind", "fold_scores"]).to_string(index=False))
        predictions = result.predictions
    print(
        f"{result.metric}: {result.score:.6g} out of fold; "
        f"{seconds:.0f} s, {memory.gigabytes:.1f} GB"
    )
    if not arguments.cv_only:
        print(f"{result.metric}: {case.score(result.metric, predictions):.6g} on the holdout")


if __name__ == "__main__":
    main()
