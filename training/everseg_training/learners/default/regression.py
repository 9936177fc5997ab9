"""Ridge regression from sums, so that leaving a fold out costs a subtraction and one solve."""

from dataclasses import dataclass

import numpy as np

from everseg_core.arrays import Floats


@dataclass(frozen=True, eq=False)
class Moments:
    products: Floats
    """(inputs + 2, inputs + 2): weighted sums of products among the inputs, 1 and the target."""

    @classmethod
    def of(cls, inputs: Floats, targets: Floats, weights: Floats) -> "Moments":
        """The moments of (rows, inputs) inputs, with (rows,) targets and weights."""
        rows = np.column_stack([inputs, np.ones_like(targets), targets])
        rows *= np.sqrt(weights)[:, None]
        return cls(rows.T @ rows)

    @classmethod
    def of_background(cls, covariance: Floats) -> "Moments":
        """The moments, with total weight 1, of zero-mean inputs whose target is zero."""
        products = np.pad(covariance, (0, 2))
        products[-2, -2] = 1
        return cls(products)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.products + other.products)

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(self.products - other.products)

    def weighing(self, weight: float) -> "Moments":
        """The same moments, rescaled to this total weight."""
        return Moments(self.products * np.float32(weight / max(self.products[-2, -2], 1e-12)))

    def first(self, inputs: int) -> "Moments":
        """The moments of only the first `inputs` inputs."""
        kept = [*range(inputs), -2, -1]
        return Moments(self.products[np.ix_(kept, kept)])

    def positive_mean(self) -> Floats:
        """(inputs,): the mean input, weighted by the target."""
        return np.asarray(self.products[-1, :-2] / max(self.products[-1, -2], 1e-12), np.float32)

    def solve(self, ridge: float) -> Floats:
        """(inputs + 1,): the weights, then the bias, which is not penalised."""
        products = self.weighing(1).products
        penalties = np.append(np.full(len(products) - 2, ridge), 1e-9)
        solution = np.linalg.solve(products[:-1, :-1] + np.diag(penalties), products[:-1, -1])
        return solution.astype(np.float32)

    def error(self, solution: Floats) -> float:
        """The weighted sum of squared errors that `solution` makes on these rows."""
        residual = np.append(solution, np.float32(-1))
        return float(residual @ self.products @ residual)
