"""The plain enumeration of a sweep, which shares no code with `Space.choose`."""

import itertools

from cktune.core.params import Config


def configs_of(product):
    return (
        Config(dict(zip(product.values, row, strict=True)))
        for row in itertools.product(*product.values.values())
    )


def every_config(space, target):
    """Every combination for `target` once, valid or not."""
    configs = (config for product in space.products_for(target) for config in configs_of(product))
    return list(dict.fromkeys(configs))
