"""The `cache_hint` parameter of the kernels that read and write each element once."""

from cktune.core.params import Config
from cktune.spec.setting import Setting

CACHE_HINT = Setting("cache_hint", "none", "what bypasses the cache", ("none", "load", "store", "both"))


def cache_constants(config: Config) -> dict[str, bool]:
    """Returns the kernel's constants for the config's hint."""
    return {
        "stream_loads": config.cache_hint in ("load", "both"),
        "stream_stores": config.cache_hint in ("store", "both"),
    }
