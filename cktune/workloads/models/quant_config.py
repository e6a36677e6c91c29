"""Reads a `quantization_config`, as each quantising tool writes it, into the scheme of each module."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from cktune.core.errors import InputError, unknown
from cktune.core.size_syntax import whole_number
from cktune.workloads.models.keys import Keys, flag, number, present, section, texts, word
from cktune.workloads.models.modules import Patterns
from cktune.workloads.models.scheme import PER_ROW, PER_TENSOR, UNQUANTISED, Operand, Scheme

_MXFP8 = Operand("fp8", (1, 32), power_of_two=True)
_NVFP4 = Operand("fp4", (1, 16))
_MXFP4_WEIGHTS = Scheme(Operand("fp4", (1, 32)))
_FP8_CHANNEL = Scheme(Operand("fp8", PER_ROW), Operand("fp8", PER_ROW))
_FP8_BLOCK = Scheme(Operand("fp8", (128, 128)), Operand("fp8", (1, 128)))
_INT8 = Scheme(Operand("int8", PER_ROW), Operand("int8", PER_ROW))

# The values of `quant_method` that have one scheme.
_FIXED = {
    **dict.fromkeys(("mxfp4", "gpt_oss_mxfp4"), _MXFP4_WEIGHTS),
    **dict.fromkeys(("fbgemm_fp8", "w8a8_fp8"), _FP8_CHANNEL),
    **dict.fromkeys(("w8a8", "w8a8_int8", "smoothquant"), _INT8),
    "mxfp8": Scheme(_MXFP8, _MXFP8),
}
_MODELOPT = {
    "": UNQUANTISED,
    "fp8": Scheme(Operand("fp8", PER_TENSOR), Operand("fp8", PER_TENSOR, static=True)),
    "fp8_per_channel_per_token": _FP8_CHANNEL,
    # Despite "weight only" in the first name, vLLM quantises the activations.
    **dict.fromkeys(("fp8_pb_wo", "fp8_block_scales"), _FP8_BLOCK),
    "w8a16_fp8": Scheme(Operand("fp8", PER_TENSOR)),
    "mxfp8": _FIXED["mxfp8"],
    "nvfp4": Scheme(_NVFP4, _NVFP4),
    "w4a16_nvfp4": Scheme(_NVFP4),
}
_QUARK_CODES = {"fp8_e4m3": "fp8", "fp6_e3m2": "fp6", "fp6_e2m3": "fp6", "uint4": "int4", "uint8": "int8"}
# The keys that are read, and in the last line those that change no operator's problem.
_UNDERSTOOD = """quant_method activation_scheme weight_block_size fmt scale_fmt store_dtype expert_dtype
moe_quant_algo quantization quant_algo quantized_layers config_groups global_quant_config layer_quant_config
bits w_bit group_size q_group_size zero_point sym desc_act dynamic modules_to_not_convert ignored_layers
ignore exclude exclude_modules
producer version format quantization_status kv_cache_scheme kv_cache_quant_algo"""


@dataclass(frozen=True)
class Rules:
    """Which scheme each module has."""

    default: Scheme = UNQUANTISED
    excluded: Patterns[Scheme] = field(default_factory=Patterns)
    overrides: Patterns[Scheme] = field(default_factory=Patterns)
    experts: Scheme | None = None
    """The routed experts' default, if they have their own."""

    def scheme(self, names: Sequence[str], *, experts: bool = False) -> Scheme:
        default = self.experts if experts and self.experts else self.default
        return self.excluded.find(names) or self.overrides.find(names) or default


def read_rules(config: Keys, model: Keys) -> Rules:
    """Returns the rules of a `quantization_config` or an `hf_quant_config.json`, for the `model`."""
    method = word(config, "quant_method").replace("-", "_")
    if method in ("fp8", "deepseek_v4_fp8"):
        return _fp8(config, model)
    if method.startswith("modelopt") or config.keys() & {"quant_algo", "quantization"}:
        return _modelopt(section(config, "quantization") if "quantization" in config else config)
    if method == "compressed_tensors" or (not method and "config_groups" in config):
        return _compressed_tensors(config)
    if method == "quark" or (not method and "global_quant_config" in config):
        return _quark(config)
    if method in ("gptq", "gptq_marlin", "auto_gptq"):
        return _gptq(config)
    excluded = _excluded(config, "modules_to_not_convert", "ignored_layers", "ignore")
    if method in ("awq", "awq_marlin", "auto_awq"):
        bits, zero_point = (
            number(config, "w_bit", "bits", default=4),
            flag(config, "zero_point", default=True),
        )
        weights = Operand(f"int{bits}", _group(config, "q_group_size", "group_size"), zero_point)
        return Rules(Scheme(weights), excluded)
    other = Scheme(other=f"quant_method {method}" if method else "a format with no quant_method")
    return Rules(_FIXED.get(method, other), excluded)


def unknown_keys(config: Keys) -> list[str]:
    """Returns the keys of a `quantization_config` that no format reads."""
    return [key for key, value in config.items() if key not in _UNDERSTOOD.split() and value not in ({}, [])]


def _fp8(config: Keys, model: Keys) -> Rules:
    scaling = word(config, "activation_scheme", default="dynamic")
    if scaling not in ("dynamic", "static"):
        raise unknown("activation_scheme", scaling, ("dynamic", "static"))
    block = _block(config, "weight_block_size") if "weight_block_size" in config else PER_TENSOR
    code = "fp8_e5m2" if "e5m2" in word(config, "fmt") else "fp8"
    activations = Operand(
        code,
        PER_TENSOR if block == PER_TENSOR else (1, block[1]),
        static=scaling == "static",
        power_of_two=word(config, "scale_fmt") == "ue8m0",
    )
    scheme = Scheme(Operand(code, block), activations)
    excluded = _excluded(config, "ignored_layers", "modules_to_not_convert")
    return Rules(scheme, excluded, experts=_experts_of_fp8(scheme, config, model))


def _experts_of_fp8(dense: Scheme, config: Keys, model: Keys) -> Scheme:
    """Returns the scheme of an fp8 checkpoint's experts, which may be stored in another type."""
    if word(config, "moe_quant_algo"):
        return _modelopt_scheme(word(config, "moe_quant_algo"))
    stored = word(config, "store_dtype", "expert_dtype") or word(model, "expert_dtype")
    if stored in ("fp4", "mxfp4"):
        caveat = "the config gives no type for the experts' activations; vLLM may quantise them to MXFP8"
        return replace(_MXFP4_WEIGHTS, caveat=caveat)
    if not stored and word(model, "model_type") == "deepseek_v4":
        return replace(dense, caveat="the config has no expert_dtype, which vLLM takes to mean MXFP4 experts")
    return dense if stored in ("", "fp8") else Scheme(other=f"the type {stored}")


def _modelopt(config: Keys) -> Rules:
    if not config.keys() & {"quant_algo", "kv_cache_quant_algo", "kv_cache_scheme"}:
        raise InputError("there is no quant_algo. Add it, or restore the checkpoint's own file.")
    algorithm, layers = word(config, "quant_algo"), section(config, "quantized_layers")
    excluded = _excluded(config, "exclude_modules", "ignore")
    if algorithm != "mixed_precision":
        return Rules(_modelopt_scheme(algorithm), excluded)
    if not layers:
        raise InputError("quant_algo is MIXED_PRECISION, and there are no quantized_layers. Add them.")
    overrides = _overrides(layers, lambda layer: _modelopt_scheme(word(layer, "quant_algo")))
    return Rules(UNQUANTISED, excluded, overrides)


def _modelopt_scheme(algorithm: str) -> Scheme:
    return _MODELOPT.get(algorithm, Scheme(other=f"ModelOpt's {algorithm.upper()}"))


def _compressed_tensors(config: Keys) -> Rules:
    targets: dict[str, Scheme] = {}
    for name in (groups := section(config, "config_groups")):
        group = section(groups, name)
        weights = section(group, "weights")
        scheme = Scheme(
            _compressed_operand(weights), _compressed_operand(section(group, "input_activations"))
        )
        # The other orders are undone before the weights are saved.
        if word(weights, "actorder") in ("group", "dynamic", "true"):
            scheme = Scheme(other=f"{scheme}, reordered by actorder")
        targets |= dict.fromkeys(texts(group, "targets") or ["Linear"], scheme)
    # A target is a pattern of names, or a module's class.
    classes = (name for name in targets if name.isidentifier() and name.endswith(("Experts", "MoE")))
    experts = next(map(targets.get, classes), None)
    return Rules(
        targets.get("Linear", UNQUANTISED), _excluded(config, "ignore"), Patterns(targets.items()), experts
    )


def _compressed_operand(keys: Keys) -> Operand | None:
    bits, kind = number(keys, "num_bits", default=8), word(keys, "type", default="int")
    if not keys or bits >= 16:
        return None
    strategy = word(keys, "strategy", default="group" if "group_size" in keys else "tensor")
    return Operand(
        f"{'fp' if kind == 'float' else kind}{bits}",
        _shared(keys, "strategy", strategy, "block_structure"),
        zero_point=not flag(keys, "symmetric", default=True),
        static=word(keys, "dynamic", default="false") == "false",
        power_of_two=word(keys, "scale_dtype").endswith("uint8"),
    )


def _quark(config: Keys) -> Rules:
    def scheme(layer: Keys) -> Scheme:
        return Scheme(_quark_operand(layer, "weight"), _quark_operand(layer, "input_tensors"))

    overrides = _overrides(section(config, "layer_quant_config"), scheme)
    return Rules(scheme(section(config, "global_quant_config")), _excluded(config, "exclude"), overrides)


def _quark_operand(layer: Keys, name: str) -> Operand | None:
    given = layer.get(name) or None
    stages = [present(name, stage) for stage in (given if isinstance(given, list) else [given])]
    # Where there are two stages, the elements are in the 4-bit one.
    keys = next((stage for stage in stages if word(stage, "dtype") in ("fp4", "int4")), stages[0])
    if not keys or (dtype := word(keys, "dtype")) in ("float16", "bfloat16"):
        return None
    if not dtype:
        raise InputError(f"{name} has no dtype. Add it.")
    code = _QUARK_CODES.get(dtype, dtype)
    return Operand(
        code,
        _shared(keys, "qscheme", word(keys, "qscheme", default="per_tensor"), "block_size"),
        zero_point=code.startswith("int") and not flag(keys, "symmetric", default=True),
        static=not flag(keys, "is_dynamic", default=False),
        power_of_two="e8m0" in word(keys, "scale_format") + word(keys, "scale_type"),
    )


def _gptq(config: Keys) -> Rules:
    def scheme(keys: Keys) -> Scheme:
        block, zero_point = _group(keys, "group_size"), not flag(keys, "sym", default=True)
        plain = Scheme(Operand(f"int{number(keys, 'bits')}", block, zero_point))
        reordered = flag(keys, "desc_act", default=False) and block != PER_ROW
        return Scheme(other=f"{plain}, reordered by desc_act") if reordered else plain

    def override(rule: str) -> tuple[str, Scheme]:
        if rule.startswith("-:"):
            return f"re:{rule[2:]}", UNQUANTISED
        return f"re:{rule.removeprefix('+:')}", scheme({**config, **section(dynamic, rule)})

    dynamic = section(config, "dynamic")
    return Rules(
        scheme(config), _excluded(config, "modules_to_not_convert"), Patterns(map(override, dynamic))
    )


def _excluded(config: Keys, *lists: str) -> Patterns[Scheme]:
    return Patterns((pattern, UNQUANTISED) for name in lists for pattern in texts(config, name))


def _overrides(layers: Keys, read: Callable[[Keys], Scheme]) -> Patterns[Scheme]:
    return Patterns((pattern, read(section(layers, pattern))) for pattern in layers)


def _shared(keys: Keys, name: str, strategy: str, block_key: str) -> tuple[int, int]:
    """Returns the rows and columns that share a scale under a compressed-tensors or Quark strategy."""
    match strategy.removeprefix("per_"):
        case "tensor":
            return PER_TENSOR
        case "channel" | "token":
            return PER_ROW
        case "group" | "tensor_group":
            return _group(keys, "group_size", default=None)
        case "block":
            return _block(keys, block_key)
        case "attn_head":
            # It is for the KV cache, so it never reaches a GEMM.
            return PER_ROW
    raise unknown(name, strategy, ("tensor", "channel", "token", "group", "tensor_group", "block"))


def _group(keys: Keys, *names: str, default: int | None = 128) -> tuple[int, int]:
    """Returns the block for a group size, of which -1 is the whole row."""
    return PER_ROW if word(keys, *names) in ("-1", "-1.0") else (1, number(keys, *names, default=default))


def _block(keys: Keys, name: str) -> tuple[int, int]:
    given = keys.get(name)
    sides = given.split("x") if isinstance(given, str) else given
    if not isinstance(sides, list) or len(sides) != 2:
        raise InputError(f"{name} must be two numbers, such as [128, 128], not {given!r}.")
    return whole_number(name, sides[0]), whole_number(name, sides[1])
