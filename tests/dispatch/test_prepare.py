import weakref
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from cktune import CktuneWarning, InputError
from cktune.build.builder import Builder
from cktune.devices.targets import find_target
from cktune.dispatch.nearest import TunedConfigs
from cktune.dispatch.prepared import best_layout
from cktune.dispatch.tensors.frameworks import NumPy
from cktune.operators.registry import find_operator
from tests.dispatch.exports import entry

HIDDEN, WIDTH, EXPERTS, TOPK = 64, 32, 4, 2
SMALL = {"block_m": 16, "block_n0": 64, "block_k0": 32, "block_n1": 64, "block_k1": 64}


def moe(tokens, topk=TOPK, pipeline="fused", **options):
    return entry(
        "fused_moe", f"{tokens}x{HIDDEN}x{WIDTH}x{EXPERTS}x{topk}", SMALL | {"pipeline": pipeline}, **options
    )


def weights(parts=2):
    rng = np.random.default_rng(0)
    shapes = {"w1": (EXPERTS, parts * WIDTH, HIDDEN), "w2": (EXPERTS, HIDDEN, WIDTH)}
    return {name: (rng.standard_normal(shape) / 6).astype(bfloat16) for name, shape in shapes.items()}


def batch(tokens, topk=TOPK):
    rng = np.random.default_rng(tokens)
    return {
        "x": rng.standard_normal((tokens, HIDDEN)).astype(bfloat16),
        "topk_ids": np.argsort(rng.random((tokens, EXPERTS)))[:, :topk].astype(np.int32),
        "topk_weights": rng.random((tokens, topk), np.float32),
        "out": np.full((tokens, HIDDEN), np.nan, bfloat16),
    }


def assert_mixed(x, w1, w2, topk_ids, topk_weights, out):
    z = np.einsum("tsih,th->tsi", w1[topk_ids].astype(float), x.astype(float))
    gate, up = z[..., :WIDTH], z[..., WIDTH:] if z.shape[-1] > WIDTH else 1
    y = gate / (1 + np.exp(-gate)) * up
    expected = np.einsum("ts,tshi,tsi->th", topk_weights, w2[topk_ids].astype(float), y)
    np.testing.assert_allclose(out.astype(float), expected, atol=0.02 * np.abs(expected).max())


@pytest.fixture
def tuned(loaded):
    return loaded(moe(2, pipeline="split"), moe(32))


@pytest.mark.slow
def test_the_winner_for_a_few_tokens_never_serves_a_large_batch(loaded, monkeypatch):
    layer = loaded(moe(1, pipeline="direct"), moe(4096, pipeline="split")).prepare(
        "fused_moe", **weights(), max_tokens=9
    )
    assert [layer.config(tokens=tokens).pipeline for tokens in (1, 4, 5)] == ["direct", "direct", "split"]
    monkeypatch.setattr(Builder, "_build", lambda *_: pytest.fail("it compiled"))
    for tokens in (4, 5):
        tensors = batch(tokens)
        layer.call(**tensors)
        assert_mixed(**weights(), **tensors)


@pytest.mark.slow
def test_a_prepared_layer_is_right_at_every_size_and_neither_allocates_nor_compiles(tuned, monkeypatch):
    layer = tuned.prepare("fused_moe", **weights(), max_tokens=40)
    monkeypatch.setattr(NumPy, "allocate", lambda *_: pytest.fail("it allocated"))
    monkeypatch.setattr(Builder, "_build", lambda *_: pytest.fail("it compiled"))
    assert [layer.config(tokens=count).pipeline for count in (1, 7, 8, 40)] == ["split"] * 2 + ["fused"] * 2
    for tokens in (1, 7, 8, 40, 7):
        layer.call(**(tensors := batch(tokens)))
        assert_mixed(**tensors, **weights())


def test_the_plain_weights_can_be_freed(tuned):
    plain = weights()
    layer, watched = tuned.prepare("fused_moe", **plain, max_tokens=4), weakref.ref(plain["w1"])
    plain.clear()
    assert watched() is None
    layer.call(**(tensors := batch(3)))
    assert_mixed(**tensors, **weights())


@pytest.mark.slow
def test_gating_is_taken_from_the_weights(loaded):
    layer = loaded(moe(4, gating="gate_only")).prepare("fused_moe", **weights(parts=1), max_tokens=4)
    layer.call(**(tensors := batch(3)))
    assert_mixed(**tensors, **weights(parts=1))


def test_without_prepare_a_call_is_right_and_says_what_it_costs(tuned):
    with pytest.warns(CktuneWarning, match="on every call") as caught:
        tuned.call("fused_moe", **(tensors := batch(3)), **weights())
    assert caught[0].filename == __file__
    assert_mixed(**tensors, **weights())


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (batch(5), "tokens=5 is over max_tokens=4"),
        (batch(3, topk=3), r"topk_ids must have the shape \(3, 2\)"),
        (batch(3) | {"topk_ids": np.zeros((3, 2), np.int16)}, "topk_ids must be int32"),
        (batch(3) | weights(), "w1 is for `prepare` to fix"),
    ],
)
def test_a_call_outside_what_was_prepared_is_refused(tuned, tensors, message):
    with pytest.raises(InputError, match=message):
        tuned.prepare("fused_moe", **weights(), max_tokens=4).call(**tensors)


def test_prepare_asks_for_what_it_cannot_know(loaded):
    tuned = loaded(moe(4), moe(4, topk=3))
    with pytest.raises(InputError, match="needs max_tokens="):
        tuned.prepare("fused_moe", **weights())
    with pytest.raises(InputError, match="Give topk= as a keyword"):
        tuned.prepare("fused_moe", **weights(), max_tokens=4)
    tuned.prepare("fused_moe", **weights(), max_tokens=4, topk=3).call(**(tensors := batch(2, topk=3)))
    assert_mixed(**tensors, **weights())
    with pytest.raises(InputError, match="only with activation=gelu"):
        loaded(moe(4, activation="gelu")).prepare("fused_moe", **weights(), max_tokens=4)


@pytest.mark.parametrize(("most", "layout"), [(4, "a"), (64, "b")])
def test_the_layout_is_the_fastest_over_the_sizes_that_will_come(most, layout):
    times = {(2, "a"): 10, (2, "b"): 12, (64, "a"): 90, (64, "b"): 30, (64, "partly tuned"): 1}
    entries = [replace(moe(tokens), layout=name, time_us=time) for (tokens, name), time in times.items()]
    operator = find_operator("fused_moe")
    family = TunedConfigs(operator, operator.implementations[0], find_target("gfx942"), entries)
    assert best_layout(family, moe(most).problem) == layout


def test_lookup_stays_within_the_layout(loaded, monkeypatch):
    native = find_operator("fused_moe").implementations[0]
    plan = native.plan

    def plan_with_two_layouts(problem, config, target):
        made = plan(problem, config, target)
        return replace(made, layout=replace(made.layout, name=config.pipeline))

    monkeypatch.setattr(native, "plan", plan_with_two_layouts)
    tuned = loaded(moe(1, pipeline="split", time_us=1), moe(1), moe(32))
    assert tuned.config("fused_moe", **moe(1).problem).pipeline == "split"
    assert tuned.prepare("fused_moe", **weights(), max_tokens=32).config(tokens=1).pipeline == "fused"
