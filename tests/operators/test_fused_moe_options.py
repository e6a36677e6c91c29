"""The options that models need: other activations, clamps, biases, weighted inputs and expert maps."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cktune.bench.cases import make_cases
from cktune.core.errors import InputError
from cktune.devices.targets import find_target
from cktune.operators.fused_moe.definition import OPERATOR
from cktune.operators.fused_moe.routing import experts_used, local_experts, local_pairs
from cktune.operators.registry import implementation_of
from cktune.spec.quantization import format_of
from cktune.spec.quantized_values import dequantize_4_bits, quantize_and_restore
from cktune.spec.tensor import DTYPES
from tests.operators.test_fused_moe import NARROW, WGMMA, WIDE_MFMA, WMMA, both, sweep_of
from tests.operators.test_fused_moe_reference import problem_of

TARGET = find_target("gfx942")
GPT_OSS = {"gating": "interleaved", "activation": "swiglu_oai", "limit": 7, "bias": True}
NEMOTRON = {"gating": "gate_only", "activation": "relu2"}
LLAMA_4 = {"weight_on": "input"}
SHARDED = {"global_experts": 9, "index_dtype": "int64"}
EVERYTHING = GPT_OSS | LLAMA_4 | SHARDED

GATES = {
    "silu": lambda gate: gate / (1 + np.exp(-gate)),
    "relu2": lambda gate: np.where(gate < 0, 0, gate) ** 2,
    "swiglu_oai": lambda gate: gate / (1 + np.exp(-1.702 * gate)),
}


def whole_tensors(problem, case):
    tensors = OPERATOR.tensors(problem, TARGET)
    return {name: np.resize(array, tensors[name].shape) for name, array in case.inputs.items()}


def matrix(problem, tensors, name, expert):
    form, codes, scales = format_of(problem), tensors[name][expert], tensors.get(f"{name}_scale")
    if form.bits == 4:
        zeros = tensors[f"{name}_zero"][expert] if form.zero_point else None
        return dequantize_4_bits(
            form, codes, scales[expert], zeros, "fp32" if form.activations else problem.dtype
        )
    if scales is None:
        return codes
    return codes.astype(float) * np.kron(scales[expert], np.ones(np.array(codes.shape) // scales.shape[1:]))


def layer(problem, tensors, **fault):
    """One pair at a time, in float64. A `fault` replaces options, or leaves a tensor out."""
    options, rule = {**problem, **fault}, format_of(problem).activations

    def narrow(values):
        return values.astype(DTYPES[problem.dtype]).astype(float)

    def project(name, expert, vector, weight=1):
        vector = quantize_and_restore(vector[None].astype(np.float32), rule)[0] if rule else vector
        product = matrix(problem, tensors, name, expert).astype(float) @ vector * weight
        biased = problem.bias and options.get(f"{name}_bias", True)
        return product + tensors[f"{name}_bias"][expert].astype(float) if biased else product

    out = np.zeros((problem.tokens, problem.hidden))
    for (token, slot), expert in np.ndenumerate(tensors["topk_ids"]):
        if options["global_experts"] and 0 <= expert < problem.global_experts:
            expert = tensors["expert_map"][expert]
        if not 0 <= expert < problem.experts:
            continue
        weights = {"input": 1, "output": 1, options["weight_on"]: float(tensors["topk_weights"][token, slot])}
        z = project("w1", expert, tensors["x"][token].astype(float), weights["input"])
        gate, up = {"gate_only": (z, None), "gate_up": np.split(z, 2), "interleaved": (z[::2], z[1::2])}[
            options["gating"]
        ]
        limit = options["limit"] or np.inf
        y = GATES[options["activation"]](np.minimum(gate, limit))
        if up is not None:
            y *= up.clip(options.get("least_up", -limit), limit) + (options["activation"] == "swiglu_oai")
        out[token] += narrow(weights["output"] * project("w2", expert, narrow(y)))
    return narrow(out)


def verdicts(problem, **fault):
    """Whether each ordinary case accepts the layer."""
    found = []
    for case in make_cases(OPERATOR, problem, TARGET, seed=0):
        if case.edge is None:
            tensors, bounds = whole_tensors(problem, case), case.bounds["out"]
            out = layer(problem, tensors, **fault)
            found.append(bool(np.all((bounds.low <= out) & (out <= bounds.high))))
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quant", "dtype", "options"),
    [
        *(("none", "bf16", each) for each in (GPT_OSS, NEMOTRON, LLAMA_4, SHARDED, EVERYTHING)),
        ("none", "fp16", {"activation": "relu2", "limit": 10} | LLAMA_4),
        *((quant, "bf16", EVERYTHING) for quant in ("fp8_block", "fp8_channel", "mxfp4", "mxfp4_a4", "int4")),
        ("fp8_block", "fp16", NEMOTRON | {"bias": True, "limit": 1.5}),
        ("fp8_channel", "bf16", GPT_OSS),
    ],
)
def test_the_reference_is_the_layer(quant, dtype, options):
    # w1 and w2 are longer than their patterns.
    assert all(
        verdicts(
            problem_of(
                "5x256x384x3x4" if "global_experts" in options else "5x256x384x3x2",
                dtype,
                quant=quant,
                **options,
            )
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize("quant", ["none", "fp8_block"])
@pytest.mark.parametrize(
    "fault",
    [
        {"gating": "gate_up"},
        {"activation": "silu"},
        {"limit": 0},
        {"least_up": -np.inf},
        {"w1_bias": False},
        {"w2_bias": False},
        {"weight_on": "output"},
        {"global_experts": 0},
    ],
    ids=str,
)
def test_a_layer_that_ignores_an_option_fails(quant, fault):
    assert not all(verdicts(problem_of("3x128x128x3x4", quant=quant, **EVERYTHING), **fault))


@settings(max_examples=30)
@given(
    st.integers(1, 40),
    st.integers(1, 9),
    st.integers(1, 8),
    st.integers(1, 9),
    st.sampled_from(["uniform", "skewed"]),
)
def test_every_routing_of_a_shard_uses_the_experts_that_the_bytes_count(tokens, experts, gpus, topk, routing):
    everywhere = experts * gpus
    problem = problem_of(
        f"{tokens}x16x16x{experts}x{min(topk, everywhere)}", routing=routing, global_experts=everywhere
    )
    inputs = OPERATOR.inputs(problem, np.random.default_rng(tokens))
    assert sorted(inputs["expert_map"]) == [-1] * (everywhere - experts) + list(range(experts))
    assert np.all(np.diff(np.sort(inputs["topk_ids"]), prepend=-1, append=everywhere) > 0)
    routings = local_experts(inputs).reshape(-1, tokens * problem.topk)
    assert {len(np.setdiff1d(each, -1)) for each in routings} == {experts_used(problem)}


def test_a_shard_gets_its_share_of_the_pairs():
    problem = problem_of("512x16x16x32x8", global_experts=256)
    assert local_pairs(problem) == 512
    routings = local_experts(OPERATOR.inputs(problem, np.random.default_rng(0))).reshape(-1, 512 * 8)
    assert (routings >= 0).sum(axis=1).mean() == pytest.approx(512, rel=0.05)


def test_an_id_that_is_in_range_only_in_32_bits_is_an_edge_case():
    problem = problem_of("1x16x16x4x2", index_dtype="int64")
    cases = [case for case in make_cases(OPERATOR, problem, TARGET, 0) if case.edge == "ids of no expert"]
    (wide,) = (case for case in cases if case.inputs["topk_ids"].max() >> 32)
    assert not wide.bounds["out"].high.any()


@pytest.mark.parametrize(
    ("size", "options", "reason"),
    [
        ("1x16x16x4x2", {"activation": "swiglu_oai", "gating": "gate_only"}, "needs an up half"),
        ("1x16x16x4x2", {"limit": -1}, "limit must be positive"),
        ("1x16x16x4x2", {"global_experts": 3}, "at least experts"),
        ("1x16x16x4x9", {"global_experts": 8}, "topk must be at most"),
    ],
)
def test_options_that_do_not_go_together_are_refused(size, options, reason):
    with pytest.raises(InputError, match=reason):
        problem_of(size, **options)


@pytest.mark.parametrize("options", [{"activation": "relu2"}, {"limit": 7}, {"bias": True}, LLAMA_4], ids=str)
def test_ck_names_what_it_lacks(options):
    ck = implementation_of(OPERATOR, "ck")
    assert "SiLU and GELU only" in ck.limit(problem_of("4x512x512x4x2", **options), TARGET)


@pytest.mark.parametrize(
    ("provider", "options", "reason"),
    [
        ("vllm", {"gating": "interleaved"}, "has no activation=silu with gating=interleaved"),
        ("vllm", GPT_OSS | {"limit": 6}, "only with limit=7"),
        ("vllm", NEMOTRON | {"limit": 6}, "only with no limit"),
        ("vllm", LLAMA_4, "only where topk is 1"),
        ("vllm", {"global_experts": 1024}, "992 experts at most"),
        ("vllm", {"quant": "int4", "bias": True}, "adds no bias"),
        ("sglang", {"activation": "swiglu_oai"}, "only with a limit"),
        ("sglang", {"limit": 7, "global_experts": 8}, "only with no limit or limit=10"),
        ("sglang", {"limit": 10}, "only under expert parallelism"),
        ("sglang", LLAMA_4 | {"bias": True}, "weights the bias too"),
    ],
)
def test_a_server_names_what_it_lacks(provider, options, reason):
    assert reason in implementation_of(OPERATOR, provider).unsupported(
        problem_of("4x128x128x4x2", **options), TARGET
    )


DIRECT = {"pipeline": "direct", "block_m": 16} | both(
    block_n=64, block_k=256, warp_per_block_n=2, warp_per_block_k=2
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "spaces", "dtype", "options"),
    [
        ("gfx942", [WIDE_MFMA, DIRECT], "bf16", GPT_OSS | SHARDED),
        ("gfx942", [NARROW, DIRECT], "fp16", NEMOTRON | LLAMA_4 | {"bias": True}),
        ("gfx1100", [WMMA], "bf16", EVERYTHING),
        ("sm_90", [WGMMA], "fp16", EVERYTHING),
    ],
)
def test_each_pipeline_with_16_bit_weights(passes, tmp_path, arch, spaces, dtype, options):
    sweep = sweep_of(tmp_path, *spaces)
    results = passes(
        "fused_moe", f"cpu:{arch}", sizes=["3x272x144x3x2"], sweep=sweep, dtype=dtype, options=options
    )
    assert len(results) == 2 + len(spaces)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "options"),
    [
        ("gfx942", EVERYTHING | {"quant": "fp8_block"}),
        ("gfx942", GPT_OSS | {"quant": "fp8_channel"}),
        ("gfx942", EVERYTHING | {"quant": "fp8_channel", "scale_per": "tensor"}),
        ("gfx942", GPT_OSS | SHARDED | {"quant": "mxfp4"}),
        ("gfx950", NEMOTRON | LLAMA_4 | {"quant": "mxfp4_a4", "bias": True}),
        ("gfx942", EVERYTHING | {"quant": "int4", "zero_point": True}),
    ],
)
def test_each_pipeline_with_quantised_weights(passes, tmp_path, arch, options):
    sweep = sweep_of(tmp_path, DIRECT | both(block_k=512))
    results = passes("fused_moe", f"cpu:{arch}", sizes=["3x128x256x3x2"], sweep=sweep, options=options)
    assert {result.config.pipeline for result in results} == {"split", "direct"}
