"""Write synthetic pharmacy data in the layout of the Melbourne Datathon 2017.

python data/datathon/synthetic.py DIR [--share 0.1]

A share of 1 gives 558,352 patients, about 60 million transactions and 715 ATC codes.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

PATIENT_COUNT = 558_352
FIRST_TEST_PATIENT = 279_201
CODES_BY_LEVEL = (14, 80, 180, 441)
DRUG_COUNT = 3000
FILE_COUNT = 50
FIRST_WEEK = np.datetime64("2011-01-02")
WEEK_COUNT = 313
WEEKS_BEFORE_2016 = 261
COURSES_PER_PATIENT = 10.0
MEAN_PURCHASES = 13.95


def write_synthetic(directory: Path, share: float = 1.0, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    ids = np.unique(np.linspace(1, PATIENT_COUNT, round(PATIENT_COUNT * share)).astype(int))
    _write_table(
        directory / "Lookups/patients.txt",
        Patient_ID=ids,
        gender=random.choice(["F", "M", "U"], len(ids)),
        year_of_birth=random.integers(1925, 2005, len(ids)),
        postcode=random.integers(2000, 7000, len(ids)),
    )
    drugs = np.arange(1, DRUG_COUNT + 1)
    deepest = drugs % CODES_BY_LEVEL[-1]
    codes = {
        f"ATCLevel{level}Code": names for level, names in enumerate(_generate_atc_codes(deepest), 1)
    }
    uncoded = drugs > DRUG_COUNT - 30
    _write_table(
        directory / "Lookups/Drug_LookUp.txt",
        MasterProductID=drugs,
        **{name: pa.array(values, mask=uncoded) for name, values in codes.items()},
    )
    chronic = drugs[(deepest < 12) & ~uncoded]
    _write_table(
        directory / "Lookups/ChronicIllness_LookUp.txt",
        ChronicIllness=np.where(chronic % CODES_BY_LEVEL[-1] < 6, "Diabetes", "Hypertension"),
        MasterProductID=chronic,
    )
    popularity = 1 / (deepest + 40.0)
    for number, patient_ids in enumerate(np.array_split(ids, FILE_COUNT), 1):
        columns = _generate_transactions(patient_ids, drugs, popularity / popularity.sum(), random)
        _write_table(directory / f"Transactions/patients_{number}.txt", **columns)


def _generate_atc_codes(deepest: np.ndarray) -> list[np.ndarray]:
    """Five levels of codes, each of which extends its parent's."""
    numbers = [deepest]
    for above, below in zip(CODES_BY_LEVEL[-2::-1], CODES_BY_LEVEL[:0:-1], strict=True):
        numbers.insert(0, numbers[0] * above // below)
    names = [np.array(list("ABCDGHJLMNPRSV"))[numbers[0]]]
    for level_numbers in [*numbers[1:], np.arange(len(deepest))]:
        names.append(np.char.add(names[-1], np.char.zfill((level_numbers % 100).astype(str), 2)))
    return names


def _generate_transactions(
    ids: np.ndarray, drugs: np.ndarray, popularity: np.ndarray, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Patients take courses of drugs, buying each again every few weeks until they stop."""
    patient = np.repeat(ids, 1 + random.poisson(COURSES_PER_PATIENT - 1, len(ids)))
    drug = random.choice(drugs, len(patient), p=popularity)
    start = random.integers(0, WEEK_COUNT, len(patient))
    interval_weeks = random.integers(2, 7, len(patient))
    start[np.unique(patient, return_index=True)[1]] %= 200  # every patient has an early purchase
    purchases = random.geometric(1 / MEAN_PURCHASES, len(patient))
    course = np.repeat(np.arange(len(patient)), purchases)
    purchase_index = np.arange(len(course)) - np.repeat(purchases.cumsum() - purchases, purchases)
    week = (
        start[course] + purchase_index * interval_weeks[course] + random.integers(0, 2, len(course))
    )
    # As in the competition, 2016 is withheld for the test patients.
    is_included = week < np.where(
        patient[course] < FIRST_TEST_PATIENT, WEEK_COUNT, WEEKS_BEFORE_2016
    )
    return {
        "Patient_ID": patient[course[is_included]],
        "Store_ID": random.integers(1, 2800, is_included.sum()),
        "Drug_ID": drug[course[is_included]],
        "Dispense_Week": FIRST_WEEK + 7 * week[is_included],
    }


def _write_table(path: Path, **columns: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    options = csv.WriteOptions(delimiter="\t", quoting_style="none", quoting_header="none")
    csv.write_csv(pa.table(columns), path, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--share", type=float, default=1.0, help="of the real number of patients")
    arguments = parser.parse_args()
    write_synthetic(arguments.directory, arguments.share)
