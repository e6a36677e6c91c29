"""Derives a model's calls of gemm, and names the linear layers that they do not cover."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cktune.core.errors import InputError
from cktune.core.params import Params
from cktune.spec.quantization import FP8_BLOCK
from cktune.workloads.models.attention import attention_kind
from cktune.workloads.models.calls import OperatorCall, Split, cannot_run
from cktune.workloads.models.experts import shared_width
from cktune.workloads.models.families.config import Config
from cktune.workloads.models.formats import gemm_options, scale_notes
from cktune.workloads.models.hf_config import Model
from cktune.workloads.models.layers import find_layers
from cktune.workloads.models.linears import has_whole_shared_experts, model_linears
from cktune.workloads.models.projections import Linear

_REMEDY = "`gemm -O quant=NAME` tunes another"


def gemm_calls(
    model: Model, split: Split, given: Mapping[str, object]
) -> tuple[list[OperatorCall], list[str]]:
    """Returns the distinct calls, and a clause for each way in which they are not the model's.

    `given` are the user's options.
    """
    try:
        calls, left_out, notes = _derive(model, split, given)
    except InputError as error:
        # The other operators may need neither that key nor that width.
        raise cannot_run("gemm", getattr(error, "reason", str(error).rstrip("."))) from None
    clauses = [f"{reason} ({', '.join(names)})" for reason, names in left_out.items()]
    remedy = f". {_REMEDY}" * any(reason.startswith("it lacks") for reason in left_out)
    if not calls:
        raise cannot_run("gemm", "; ".join(clauses) + remedy or "the config shows no linear layer")
    if clauses:
        notes.insert(0, f"some layers are left out, since {'; '.join(clauses)}{remedy}")
    return calls, notes


def gemm_notes(model: Model) -> Iterator[str]:
    """Yields a clause on the linear layers that have no call, and on those that do not always run."""
    config, layers = model.config, find_layers(model.config)
    others = [linear.name for linear, _ in model_linears(model, Split()) if not linear.outputs]
    others += [*underived_linears(config), "the LM head"]
    others += ["the vision or audio towers"] * model.multimodal
    yield f"these linear layers are not tuned: {'; '.join(dict.fromkeys(others))}"
    if layers.attention and attention_kind(config) == "latent":
        yield "the servers run KV up in prefill; for decoding they fold it into the attention"


def underived_linears(config: Config) -> list[str]:
    """Returns a phrase for each kind of linear layer within a layer that `model_linears` does not list."""
    layers, others = find_layers(config), []
    if layers.mixer and "mixer" not in config.family.modules:
        others.append("linear attention, Mamba or convolution layers")
    others += filter(None, [config.get("model.other_linears", "")[1]])
    others += ["any that are peculiar to this family"] * bool(config.doubt)
    return others + ["the router"] * bool(layers.sparse)


def _derive(
    model: Model, split: Split, given: Mapping[str, object]
) -> tuple[list[OperatorCall], Mapping[str, Mapping[str, None]], list[str]]:
    """Returns the calls, the names of the layers that are left out by reason, and further clauses."""
    config, notes = model.config, list[str]()
    uses: dict[tuple[int, int, Params], Counter[str]] = defaultdict(Counter)
    left_out: dict[str, dict[str, None]] = defaultdict(dict)
    for linear, scheme in model_linears(model, split):
        if not linear.outputs:
            continue
        options, outputs = {} if "quant" in given else gemm_options(scheme), linear.outputs()
        if options is None:
            left_out[f"it lacks the format, {scheme}"][linear.name] = None
            continue
        blocks = str({**options, **given}.get("quant")).strip().lower() == "fp8_block"
        if blocks and (width := _cut_block(linear, outputs, split)):
            reason = f"the servers refuse a width of {width} in blocks of {FP8_BLOCK}"
            left_out[reason][linear.name] = None
            continue
        if options and scheme.activations:
            notes += scale_notes(scheme.activations)
            notes += ["the activations' zero point is not corrected for"] * scheme.activations.zero_point
        if linear.bias and config.flag(linear.bias, fallback=False):
            options = {**options, "bias": True}
        uses[sum(outputs), linear.k, Params(options)][linear.name] += config.number("layers.repeats", 1)
    if has_whole_shared_experts(config, split) and shared_width(config):
        notes.append(
            f"with {split}, vLLM gives each GPU the whole shared experts and 1/{split.tp} of the tokens"
        )
    if "quant" in given and model.checkpoint.quantised:
        notes.append("-O sets the format of every layer, whatever the checkpoint's is")
    calls = [OperatorCall((n, k), each, uses=tuple(names.items())) for (n, k, each), names in uses.items()]
    return calls, left_out, notes


def _cut_block(linear: Linear, outputs: Sequence[int], split: Split) -> int:
    """Returns a width that ends within a block of scales where vLLM does not allow it, or 0."""
    # It allows that of n in a matrix that is whole, or fused from several.
    divided = outputs if linear.split_n and split.tp > 1 and len(outputs) == 1 else ()
    return next((width for width in (linear.k, *divided) if width % FP8_BLOCK), 0)
