"""Renormalised sigmoid is right for every finite logit."""

import numpy as np
import pytest

import cktune
from tests.dispatch.exports import entry, write

OPTIONS = {"activation": "sigmoid", "renormalize": True}


@pytest.mark.slow
@pytest.mark.parametrize("pipeline", ["wave", "block", "filter"])
def test_very_negative_logits_get_their_true_shares(tmp_path, pipeline):
    config = {"pipeline": pipeline, "lanes_per_row": 0, "issues_per_col": 1}
    tuned = cktune.load(
        write(tmp_path / "best.json", entry("topk", "6x160x8", config, dtype="fp32", **OPTIONS))
    )
    x = np.full((6, 160), np.finfo(np.float32).min, np.float32)
    x[0], x[1] = -88, -89
    x[3:, :8] = np.array([[-86], [-5000], [2]]) - np.arange(8) / 2
    values, indices = np.empty((6, 8), np.float32), np.empty((6, 8), np.int32)
    tuned.call("topk", x=x, values=values, indices=indices, **OPTIONS)
    falling, mild = np.exp(-np.arange(8) / 2), 1 / (1 + np.exp(np.arange(8) / 2 - 2))
    right = [*[np.full(8, 1 / 8)] * 3, *[falling / falling.sum()] * 2, mild / mild.sum()]
    np.testing.assert_allclose(values, right, rtol=1e-5)
