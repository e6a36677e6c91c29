"""Bayesian search: fits a Gaussian process to the configs' ranks, and proposes by upper confidence bound."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.stats import rankdata
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Matern, WhiteKernel
from threadpoolctl import ThreadpoolController

from cktune.core.params import Config
from cktune.search.bayesian_features import Features, Floats
from cktune.search.config_table import ConfigTable, Rows

_OPTIMISM = 3.0
"""Standard deviations added to the predicted score."""
_LENGTH_SCALE = 2.0
_NOISE = 0.02
_PRIOR_WIDTH = 0.7
"""The prior's standard deviation for the logarithms of the length scales and the noise."""
_LOCAL_SHARE = 4
"""One proposal in this many changes a single parameter of the best config."""
# These bound the cost of a batch, whatever the size of the space and the length of the run.
_REFIT_GROWTH = 1.3
_REFIT_STEPS = 8
_MAX_TRAINING_ROWS = 256
_LEADERS = 5
_RANDOM_CANDIDATES = 800
_SHORTLIST = 150

_BLAS = ThreadpoolController()


class BayesianSearch:
    def __init__(self, table: ConfigTable, seed: int) -> None:
        self._table = table
        self._features = Features(table)
        self._rng = np.random.default_rng(seed)
        self._rows: dict[Config, int] = {}
        self._shortlist: Rows = np.zeros(0, np.intp)
        lengths = np.full(self._features.of(self._shortlist).shape[1], _LENGTH_SCALE)
        self._kernel: Kernel = ConstantKernel() * Matern(lengths, nu=2.5) + WhiteKernel(_NOISE)
        self._prior = self._kernel.theta
        self._fitted_at = 0

    def propose(
        self, times: Mapping[Config, float | None], pending: Sequence[Config], count: int
    ) -> list[Config]:
        """Returns the next batch. `times` has None for a failure, and `pending` have no result yet."""
        # The matrices are small, and the other cores belong to the compilers.
        with _BLAS.limit(limits=1):
            tried, waiting = self._rows_of(list(times)), self._rows_of(pending)
            speeds = np.array([1 / time if time else 0.0 for time in times.values()])
            order = np.argsort(-speeds, kind="stable")
            # Fit ranks: in raw times, the slowest configs would drown the small gaps between the best.
            scores = (rankdata(speeds) / len(speeds)) ** 2
            tried = tried[order]
            model = self._fit(tried, scores[order])
            pool = self._pool(tried, waiting, count)
            mean, deviation = model.predict(self._features.of(pool), return_std=True)
            self._shortlist = pool[np.argsort(-(mean + _OPTIMISM * deviation))[:_SHORTLIST]]
            return [self._table[row] for row in self._batch(model, waiting, tried[0], count)]

    def _fit(self, tried: Rows, scores: Floats) -> GaussianProcessRegressor:
        refit = len(tried) >= _REFIT_GROWTH * self._fitted_at
        self._fitted_at = len(tried) if refit else self._fitted_at
        if len(tried) > _MAX_TRAINING_ROWS:
            # Train on the fastest configs, and on a new sample of the rest each time.
            half = _MAX_TRAINING_ROWS // 2
            kept = np.r_[:half, half + self._rng.choice(len(tried) - half, half, replace=False)]
            tried, scores = tried[kept], scores[kept]
        optimizer = partial(_most_probable, self._prior) if refit else None
        model = GaussianProcessRegressor(self._kernel, optimizer=optimizer)
        model.fit(self._features.of(tried), (scores - scores.mean()) / (scores.std() or 1))
        self._kernel = model.kernel_
        return model

    def _pool(self, tried: Rows, waiting: Rows, count: int) -> Rows:
        """Returns the rows to score: the leaders' neighbours, the last shortlist and a random sample."""
        taken = np.r_[tried, waiting]
        size = len(self._table)
        drawn = self._rng.choice(size, min(size, _RANDOM_CANDIDATES + count + len(taken)), replace=False)
        untried = drawn[~np.isin(drawn, taken)][:_RANDOM_CANDIDATES]
        return np.setdiff1d(np.r_[self._table.neighbours(tried[:_LEADERS]), self._shortlist, untried], taken)

    def _batch(self, model: GaussianProcessRegressor, waiting: Rows, best: int, count: int) -> list[int]:
        """Picks a batch. Each pick and pending trial lowers the variance near it, so picks spread out."""
        rows = self._shortlist
        mean, covariance = model.predict(self._features.of(np.r_[rows, waiting]), return_cov=True)
        noise = self._kernel.k2.noise_level

        def assume_measured(index: int) -> None:
            column = covariance[index].copy()
            column[index] -= noise
            covariance[:] -= np.outer(column, column) / covariance[index, index]

        for index in range(len(rows), len(mean)):
            assume_measured(index)
        free, local = np.ones(len(rows), bool), np.isin(rows, self._table.neighbours([best]))
        picks = []
        for turn in range(min(count, len(rows))):
            bound = (mean + _OPTIMISM * np.sqrt(np.maximum(covariance.diagonal() - noise, 0)))[: len(rows)]
            allowed = free & local if turn % _LOCAL_SHARE == 0 and (free & local).any() else free
            index = int(np.argmax(np.where(allowed, bound, -np.inf)))
            picks.append(int(rows[index]))
            free[index] = False
            assume_measured(index)
        return picks

    def _rows_of(self, configs: Sequence[Config]) -> Rows:
        for config in configs:
            if config not in self._rows:
                row = self._table.row_of(config)
                assert row is not None
                self._rows[config] = row
        return np.array([self._rows[config] for config in configs], np.intp)


def _most_probable(
    prior: Floats, objective: Callable[[Floats], tuple[float, Floats]], start: Floats, bounds: Floats
) -> tuple[Floats, float]:
    """Fits the hyperparameters under a prior. Without one, early fits ignore most parameters."""

    def penalised(theta: Floats) -> tuple[float, Floats]:
        value, gradient = objective(theta)
        offset = (theta - prior) / _PRIOR_WIDTH
        return value + float(offset @ offset) / 2, gradient + offset / _PRIOR_WIDTH

    found = minimize(
        penalised, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": _REFIT_STEPS}
    )
    return found.x, found.fun
