"""What the references for all formats share."""

import numpy as np

from cktune.spec.tensor import Array

DEVIATIONS = 6
"""The half-width of the bounds, in standard deviations of the roundings of the worst mantissa.

That is about eight of the real ones. The errors are sums of bounded terms, whose tails fall faster than a
Gaussian's.
"""


def activate(z: Array, activation: str) -> Array:
    """Applies SiLU or GELU. GELU is the tanh form, as in CK's kernel."""
    slope = 1 if activation == "silu" else 2 * (0.797885 + 0.035677 * z * z)
    activated: Array = z / (1 + np.exp(-z * slope))
    return activated
