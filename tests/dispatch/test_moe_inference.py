"""What `call` reads from fused_moe's optional tensors, and what it never guesses."""

import numpy as np
import pytest

from cktune import InputError
from cktune.devices.targets import find_target
from cktune.dispatch.tensors.arguments import read_arguments
from cktune.dispatch.tensors.infer_problem import read_tensors
from cktune.operators.fused_moe.definition import OPERATOR, FusedMoe
from cktune.spec.shape_probe import find_variants
from tests.dispatch.exports import entry
from tests.dispatch.test_call import random
from tests.dispatch.test_prepare import moe

GFX942 = find_target("gfx942")
SIZE = "4x64x32x4x2"
TENSORS = {
    "x": random(4, 64),
    "w1": random(4, 64, 64),
    "w2": random(4, 64, 32),
    "topk_ids": np.zeros((4, 2), np.int32),
    "topk_weights": np.ones((4, 2), np.float32),
    "out": random(4, 64),
}


def infer(tuned=(), **keywords):
    arguments = read_arguments(OPERATOR, TENSORS | keywords)
    problems = [entry("fused_moe", SIZE, **options).problem for options in tuned]
    return read_tensors(OPERATOR, GFX942, arguments.views, arguments.given, tuned=problems)


@pytest.mark.parametrize("length", [0, 4, 12])
def test_global_experts_is_the_length_of_the_map_or_0_without_one(length):
    found = infer([{"global_experts": 8}], expert_map=np.zeros(length, np.int32) if length else None)
    assert found.problem.global_experts == length
    assert "global_experts" in found.stated


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"global_experts": 8}, "expert_map is missing"),
        ({"global_experts": 8, "expert_map": np.zeros(12, np.int32)}, r"must have the shape \(8,\)"),
        ({"global_experts": 0, "expert_map": np.zeros(12, np.int32)}, "expert_map has no place"),
        ({"expert_map": np.zeros(0, np.int32)}, "expert_map has no place"),
        ({"expert_map": np.zeros(12, np.int64)}, "expert_map must be int32, not int64"),
    ],
)
def test_a_map_that_does_not_fit_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        infer(**keywords)


@pytest.mark.parametrize(
    ("option", "value", "default"), [("gating", "interleaved", "gate_up"), ("activation", "gelu", "silu")]
)
def test_an_option_that_the_tensors_do_not_show_is_never_taken_from_the_export(
    loaded, option, value, default
):
    assert infer([{option: value}, {}]).problem[option] == default
    assert infer([{}], **{option: value}).problem[option] == value
    assert infer([{option: value}], **{option: default}).problem[option] == default
    tuned = loaded(entry("fused_moe", SIZE, **{option: value}))
    with pytest.raises(InputError, match=f"{option}={value}.*Say which you mean with {option}="):
        tuned.call("fused_moe", **TENSORS)
    with pytest.raises(InputError, match=f"{option}={value}.*Say which you mean with {option}="):
        tuned.prepare("fused_moe", w1=TENSORS["w1"], w2=TENSORS["w2"], max_tokens=4)


@pytest.mark.parametrize("more", [{"expert_map": np.arange(8, dtype=np.int32)}, {"w2_bias": random(4, 64)}])
def test_a_tensor_that_prepare_was_not_told_of_is_sent_to_prepare(loaded, more):
    weights = {name: TENSORS[name] for name in ("w1", "w2")}
    layer = loaded(moe(4)).prepare("fused_moe", **weights, max_tokens=4)
    with pytest.raises(InputError, match=f"has no {next(iter(more))}. Give `prepare` that tensor"):
        layer.call(**{name: each for name, each in TENSORS.items() if name not in weights}, **more)


def test_finding_the_variants_makes_the_tensors_of_each_only_once():
    asked = []

    class Counted(FusedMoe):
        def tensors(self, problem, target):
            asked.append(problem)
            return super().tensors(problem, target)

    assert len(find_variants(Counted(), GFX942)) == len(asked) > 100
