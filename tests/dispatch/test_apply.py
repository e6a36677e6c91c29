"""`apply` on tiny transformers models, and what their users do next."""

import copy
import io
import re
import weakref

import pytest

import cktune
from cktune import CktuneWarning, InputError
from tests.dispatch.exports import MI300X, entry, write
from tests.dispatch.test_prepare import SMALL

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

COMMON = {
    "vocab_size": 50, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2,
    "num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 2,
}  # fmt: skip
FAMILIES = {
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 32},
    "deepseek_v3": {
        "n_routed_experts": 4, "moe_intermediate_size": 32, "n_group": 2, "topk_group": 1,
        "first_k_dense_replace": 0, "q_lora_rank": 16, "kv_lora_rank": 16,
    },
    # Neither width is a multiple of 16.
    "gpt_oss": {"num_local_experts": 4, "hidden_size": 56, "intermediate_size": 24, "swiglu_limit": 1.5},
    "nemotron_h": {"n_routed_experts": 4, "moe_intermediate_size": 32, "layers_block_type": ["moe", "moe"]},
}  # fmt: skip
OPTIONS = [
    {},
    {"gating": "interleaved", "activation": "swiglu_oai", "limit": 1.5, "bias": True},
    {"gating": "gate_only", "activation": "relu2"},
]
TOKENS = torch.arange(7)[None]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    entries = (entry("fused_moe", "4x64x32x4x2", SMALL | {"pipeline": "split"}, **each) for each in OPTIONS)
    return cktune.load(write(tmp_path_factory.mktemp("export") / "best.json", *entries))


def tiny(family="qwen3_moe", seed=0, **changes):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **COMMON | FAMILIES[family] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    for module in experts_of(model).values():
        for parameter in module.parameters():
            parameter.data.normal_(std=0.2)
    return model


def experts_of(model):
    return {name: module for name, module in model.named_modules() if name.endswith(".experts")}


def logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(tokens, use_cache=False).logits


def bytes_of(model):
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


def assert_same_state(model, expected):
    torch.testing.assert_close(dict(model.state_dict()), dict(expected.state_dict()), rtol=0, atol=0)


@pytest.fixture
def model(tuned):
    model = tiny()
    assert len(tuned.apply(model).replaced) == 2
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_the_experts_are_as_near_to_fp32_as_the_models_own_and_keep_their_weights(tuned, family):
    model, original = tiny(family), tiny(family)
    applied = tuned.apply(model)
    assert (applied.replaced, applied.left) == (list(experts_of(original)), {})
    x = torch.randn(9, model.config.hidden_size).bfloat16()
    ids, weights = torch.rand(9, 4).argsort()[:, :2], torch.rand(9, 2).bfloat16()
    for ours, theirs in zip(experts_of(model).values(), experts_of(original).values(), strict=True):
        with torch.no_grad():
            exact = copy.deepcopy(theirs).float()(x.float(), ids, weights.float())
            assert (ours(x, ids, weights) - exact).norm() <= (theirs(x, ids, weights) - exact).norm()
    assert (logits(model) - logits(original)).norm() < 0.03 * logits(original).norm()
    assert_same_state(model, original)
    tuned.restore(model)
    assert torch.equal(logits(model), logits(original))
    assert dict(model.named_parameters()).keys() == dict(original.named_parameters()).keys()


def test_the_weights_are_held_once(tuned):
    model = tiny()
    before, watched = (
        bytes_of(model),
        weakref.ref(model.model.layers[0].mlp.experts.down_proj.untyped_storage()),
    )
    tuned.apply(model)
    assert watched() is None and bytes_of(model) == before


def test_generate_takes_more_tokens_than_were_tuned(model):
    prompts = torch.arange(40).view(2, 20)
    settings = {
        "max_new_tokens": 2,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    ours, theirs = (torch.stack(each.generate(prompts, **settings).logits) for each in (model, tiny()))
    assert (ours[0] - theirs[0]).norm() < 0.03 * theirs[0].norm() and ours.isfinite().all()


@pytest.mark.parametrize(("family", "gradients"), [("qwen3_moe", True), ("gpt_oss", False)])
def test_it_compiles_to_one_graph_for_any_number_of_tokens(tuned, family, gradients):
    torch.compiler.reset()
    tuned.apply(model := tiny(family))
    with torch.set_grad_enabled(gradients), torch._dynamo.config.patch(error_on_recompile=True):
        compiled = torch.compile(model.model.layers[0].mlp, fullgraph=True, dynamic=True, backend="aot_eager")
        for tokens in (3, 9):
            x = torch.randn(1, tokens, model.config.hidden_size).bfloat16()
            torch.testing.assert_close(out := compiled(x), model.model.layers[0].mlp(x), rtol=0, atol=0)
    if gradients:
        with pytest.raises(InputError, match="no backward pass"):
            out.sum().backward()


def test_the_whole_model_exports(model):
    with torch.no_grad():
        program = torch.export.export(model, (TOKENS,), {"use_cache": False})
    assert torch.equal(program.module()(TOKENS, use_cache=False).logits, logits(model))


def test_it_saves_the_checkpoint_that_it_had(model, tmp_path):
    model.save_pretrained(tmp_path)
    again = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_same_state(again, tiny())
    assert torch.equal(logits(again), logits(tiny()))


def test_it_loads_other_weights(tuned, model):
    other = tiny(seed=1)
    model.load_state_dict(state := other.state_dict())
    assert_same_state(model, other)
    tuned.apply(other)
    assert torch.equal(logits(model), logits(other))
    del state[name := "model.layers.1.mlp.experts.down_proj"]
    assert model.load_state_dict(state, strict=False).missing_keys == [name]
    assert_same_state(model, other)
    with pytest.raises(RuntimeError, match=r"down_proj must have the shape \(4, 64, 32\)"):
        model.load_state_dict(state | {name: torch.zeros(4, 64, 16)})


def test_copies_are_independent(tuned, model):
    expected, file = logits(model), io.BytesIO()
    torch.save(model, file)
    for twin in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert torch.equal(logits(twin), expected)
        twin.load_state_dict(tiny(seed=1).state_dict())
        tuned.restore(twin)
        assert_same_state(twin, tiny(seed=1))
    assert torch.equal(logits(model), expected)


def test_moves_casts_and_gradients(tuned, model):
    expected = logits(model)
    assert {tensor.device.type for tensor in copy.deepcopy(model).to("meta").state_dict().values()} == {
        "meta"
    }
    with pytest.raises(InputError, match="no backward pass"):
        model(TOKENS).logits.sum().backward()
    model.set_experts_implementation("eager")
    assert torch.equal(logits(model), expected)
    with pytest.raises(InputError, match="To cast the model, call `restore` first"):
        logits(model.float())
    with torch.autocast("cpu", torch.bfloat16):
        assert (logits(model) - expected).norm() < 0.03 * expected.norm()
    tuned.restore(model)
    model.float()(TOKENS).logits.sum().backward()
    assert model.model.layers[0].mlp.experts.down_proj.grad.any()


def test_applying_twice_changes_nothing(tuned, model):
    expected, again = logits(model), tuned.apply(model)
    assert not again.replaced and "and 1 more: It has tuned experts already" in str(again)
    assert torch.equal(logits(model), expected)


def test_ids_of_another_ranks_experts_add_nothing(model):
    ours, theirs = (each.model.layers[0].mlp.experts for each in (model, tiny()))
    theirs._is_expert_parallel = True
    inputs = torch.randn(2, 64).bfloat16(), torch.tensor([[4, 1, 2], [4, 4, 4]]), torch.rand(2, 3)
    with torch.no_grad():
        torch.testing.assert_close(ours(*inputs), theirs(*inputs), rtol=0.03, atol=0.05)


def set_gate(gate):
    return lambda module: setattr(module, "_apply_gate", lambda values: gate(*values.chunk(2, -1)))


def set_forward(forward):
    return lambda module: setattr(module, "__class__", type("Own", (type(module),), {"forward": forward}))


def doubles_unless_tuned(module, *inputs):
    return INTERFACE(module, *inputs) * (1 if module.config._experts_implementation == "cktune" else 2)


def set_weights(change):
    return lambda module: setattr(module, "down_proj", torch.nn.Parameter(change(module.down_proj.data)))


SILU, INTERFACE = (
    torch.nn.functional.silu,
    transformers.models.qwen3_moe.modeling_qwen3_moe.Qwen3MoeExperts.forward,
)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (set_gate(lambda gate, up: torch.nn.functional.gelu(gate) * up), "Its activation is none of"),
        (set_gate(lambda gate, up: SILU(gate).clamp(max=7) * up.clamp(-7, 7)), "Its activation is none of"),
        (set_gate(lambda gate, up: SILU(gate.clamp(max=500)) * up), "Its activation is none of"),
        (set_gate(lambda gate, up: SILU(up) * gate), "Its activation is none of"),
        (
            set_gate(lambda gate, up: gate.relu() ** 2 * up),
            "no fused_moe with gating=gate_up activation=relu2",
        ),
        (set_forward(doubles_unless_tuned), "give different results"),
        (set_forward(INTERFACE.__wrapped__), "reads the weights itself"),
        (set_weights(lambda weights: weights.float()), "down_proj is torch.float32"),
        (set_weights(lambda weights: weights.to(torch.float8_e4m3fn)), "quantised"),
        (lambda module: module.register_buffer("scale", torch.ones(4)), "It holds .*scale"),
    ],
)
def test_a_module_that_we_cannot_reproduce_is_left_as_it_was(tuned, change, reason):
    model = tiny()
    (first, odd), (second, _) = experts_of(model).items()
    change(odd)
    parameters, applied = dict(odd.named_parameters()), tuned.apply(model)
    assert applied.replaced == [second] and re.search(reason, applied.left[first])
    assert {name: id(each) for name, each in odd.named_parameters()} == {
        n: id(p) for n, p in parameters.items()
    }
    assert odd.config is model.config and odd.state_dict().keys() >= parameters.keys()


def test_it_warns_when_nothing_is_replaced(tuned, loaded):
    model = tiny()
    with pytest.warns(CktuneWarning, match="is on cpu, and these configs are for hip"):
        loaded(entry("fused_moe", "4x64x32x4x2", device=MI300X)).apply(model)
    first, second = experts_of(model).values()
    second.down_proj = first.down_proj
    with pytest.warns(CktuneWarning, match="and 1 more: It shares its weights"):
        tuned.apply(model)
    with pytest.warns(CktuneWarning, match="offloaded"):
        tuned.apply(tiny().to("meta"))
    with pytest.warns(CktuneWarning, match="Linear has no experts"):
        tuned.apply(model.lm_head)
    with pytest.raises(InputError, match="not a str"):
        tuned.apply("Qwen/Qwen3-30B-A3B")
