"""The `pca` block: principal component analysis."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from foldloom.dataset.matrix import Column
from foldloom.errors import DataError
from foldloom.features.columnar.points import PointBlock, compute_dot_products
from foldloom.spec.base import make_validation_error
from foldloom.store.state import State
from foldloom.utils.arrays import Array


class PrincipalComponents(PointBlock):
    """Project rows onto `components` principal components, or enough to explain `variance`."""

    variance: float | None = Field(None, gt=0, lt=1)  # explained variance ratio; default 0.9
    components: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _validate_size_settings(self) -> Self:
        if self.variance and self.components:
            raise make_validation_error('give "variance" or "components", not both.', "components")
        return self

    def fit_points(self, points: Array, seed: int) -> State:
        """Return the principal axes of `points`."""
        from sklearn.decomposition import PCA

        row_count, column_count = points.shape
        if (self.components or 1) > min(row_count, column_count):
            raise DataError(
                f"{row_count:,} rows of {column_count:,} columns cannot give "
                f"{self.components} components.",
                token="components",
            )
        solver = "covariance_eigh" if row_count > column_count else "full"
        with np.errstate(invalid="ignore"):  # every column may be constant
            pca = PCA(self.components or self.variance or 0.9, svd_solver=solver).fit(points)
        return {"axes": np.ascontiguousarray(pca.components_)}

    def transform_points(self, points: Array, state: State, name: str) -> dict[Column, Array]:
        """Return the projection of `points` onto each principal axis."""
        return {
            Column(f"component {number} of {name}"): values
            for number, values in enumerate(compute_dot_products(points, state["axes"]).T, 1)
        }
