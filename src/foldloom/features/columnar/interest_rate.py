"""The `interest_rate` block: the rate implied by a loan's amount, payment and term."""

import numpy as np

from foldloom.dataset.matrix import Matrix
from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.features.numerical import extract_numeric_matrix, format_column_set_name
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_BISECTION_STEPS = 45
_RELATIVE_TOLERANCE = 1e-6  # amounts that were read from another block are float32


class InterestRate(Block):
    """Compute the interest rate per period of an annuity loan."""

    credit: str
    annuity: str  # paid at the end of each period
    term: str  # the number of periods

    def fit(self, rows: Rows) -> State:
        """Validate that the columns of `rows` are numeric. The state is empty."""
        self._extract_loan_columns(rows)  # raises if a column is text
        return {}

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the rate of each of `rows`, or NaN if there is no solution."""
        name = f"interest rate({format_column_set_name([self.credit, self.annuity, self.term])})"
        return Matrix.of({name: _solve_rate(*self._extract_loan_columns(rows).T)}, len(rows))

    def _extract_loan_columns(self, rows: Rows) -> Array:
        return extract_numeric_matrix(
            rows, {"credit": self.credit, "annuity": self.annuity, "term": self.term}
        )


def _solve_rate(credit: Array, annuity: Array, term: Array) -> Array:
    """Find by bisection the rate at which the present value of the payments equals `credit`."""
    with np.errstate(all="ignore"):
        repayment_ratio = annuity * term / credit
        low = np.zeros(len(credit))
        high = annuity / credit  # at this rate, the payments cover only the interest
        for _ in range(_BISECTION_STEPS):
            rate = (low + high) / 2
            is_too_low = -np.expm1(-term * np.log1p(rate)) / rate * annuity > credit
            low = np.where(is_too_low, rate, low)
            high = np.where(is_too_low, high, rate)
    is_solvable = (credit > 0) & (annuity > 0) & (repayment_ratio >= 1 - _RELATIVE_TOLERANCE)
    return np.where(is_solvable, np.where(repayment_ratio > 1, low, 0), np.nan)
