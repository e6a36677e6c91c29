"""The routers of some models, and some that no model has, as a size, a dtype and topk's options."""

_BIASED_SIGMOID = {"activation": "sigmoid", "bias": True, "renormalize": True}
DEEPSEEK_V3 = {**_BIASED_SIGMOID, "groups": 8, "top_groups": 4, "scale": 2.5}

ROUTERS = {
    "DeepSeek-V3": ("19x256x8", "fp32", DEEPSEEK_V3),
    "DeepSeek-V2": (
        "19x160x6",
        "fp32",
        {"activation": "softmax", "groups": 8, "top_groups": 3, "group_score": "max", "scale": 16},
    ),
    "DeepSeek-V4": ("19x256x6", "bf16", {**_BIASED_SIGMOID, "activation": "sqrt_softplus", "scale": 1.5}),
    "ERNIE": ("19x64x6", "fp32", {**_BIASED_SIGMOID, "activation": "softmax", "index_dtype": "int64"}),
    "GLM": ("19x160x8", "bf16", {**_BIASED_SIGMOID, "scale": 2.5, "x_stride": 168, "out_stride": 9}),
    "uneven groups": ("19x120x13", "fp16", {"bias": True, "groups": 5, "top_groups": 2}),
    "many groups": ("19x128x5", "fp32", {"activation": "sqrt_softplus", "groups": 32, "top_groups": 3}),
}
