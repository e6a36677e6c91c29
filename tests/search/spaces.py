"""The plain enumeration of a sweep, which shares no code with `Space.choose`."""

import itertools

from cktune.core.params import Config


def every_config(space, target):
    """Every combination for `target` once, valid or not."""
    configs = (
        Config(dict(zip(product.values, values, strict=True)))
        for product in space.products_for(target)
        for values in itertools.product(*product.values.values())
    )
    return list(dict.fromkeys(configs))
