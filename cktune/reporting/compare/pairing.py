"""Pairs each result of OLD with the result of NEW to compare it with."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from cktune.core.errors import InputError
from cktune.core.records import CPU_CAVEAT, DeviceId
from cktune.reporting.compare.inputs import SizeResult

Pair = tuple[SizeResult | None, SizeResult | None]


def pair_up(old: Sequence[SizeResult], new: Sequence[SizeResult]) -> Iterator[Pair]:
    """Yields every result of either side, with its counterpart or None."""
    before, after = _by_device(old), _by_device(new)
    for old_device, new_device in _pair_devices(list(before), list(after)):
        olds = before[old_device] if old_device else {}
        news = after[new_device] if new_device else {}
        for subject in olds | news:
            yield from _pair_timings(olds.get(subject, []), news.get(subject, []))


def _by_device(side: Sequence[SizeResult]) -> dict[DeviceId, dict[tuple[object, ...], list[SizeResult]]]:
    devices: dict[DeviceId, dict[tuple[object, ...], list[SizeResult]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for result in side:
        devices[result.device][result.operator, result.provider, result.problem].append(result)
    return devices


def _pair_devices(old: list[DeviceId], new: list[DeviceId]) -> list[tuple[DeviceId | None, DeviceId | None]]:
    """Pairs each device with itself if both sides have it, else with those that only the other side has."""
    pairs: list[tuple[DeviceId | None, DeviceId | None]] = [
        (first, second)
        for first, second in product(old, new)
        if first == second or (first not in new and second not in old and first.emulated == second.emulated)
    ]
    if old and new and not pairs:
        raise InputError(
            f"One side ran on the cpu device and the other on a GPU. {CPU_CAVEAT} Compare GPU with GPU."
        )
    pairs += [(device, None) for device in old if device not in {first for first, _ in pairs}]
    pairs += [(None, device) for device in new if device not in {second for _, second in pairs}]
    return pairs


def _pair_timings(olds: list[SizeResult], news: list[SizeResult]) -> list[Pair]:
    """Pairs equal timings, or else the closest two: the default timers of hip and cuda differ."""
    if not olds or not news:
        return [*((result, None) for result in olds), *((None, result) for result in news)]
    pairs = list(product(olds, news))
    closest = max(pairs, key=lambda p: (p[0].timing.cache == p[1].timing.cache, p[0].timing.cache == "cold"))
    return [(old, new) for old, new in pairs if old.timing == new.timing] or [closest]
