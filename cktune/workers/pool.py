"""Opens a runner for each device that `--device` or `--ray` names, and groups them by model of GPU."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial

from cktune.core.errors import DeviceError, InputError
from cktune.core.records import DeviceId
from cktune.workers.host import LocalHost
from cktune.workers.runner import DeviceRunner

_GPU_KINDS = ("hip", "cuda")

Opener = Callable[[], DeviceRunner]


def parse_devices(text: str) -> list[str]:
    """Splits a list such as `hip:0,2` into `hip:0` and `hip:2`. The numbers count visible devices only."""
    names: list[str] = []
    for word in (word.strip() for word in text.lower().split(",")):
        if word.isdecimal() and names:
            word = f"{names[-1].partition(':')[0]}:{word}"
        kind, _, detail = word.partition(":")
        if kind in _GPU_KINDS and (detail.isdecimal() or (not detail and "," in text)):
            word = f"{kind}:{int(detail or 0)}"
        if "," in text and (not word or word == "auto" or detail == "all"):
            raise InputError(f"--device {text!r}: a list names each device, as in hip:0,1,3.")
        if word in names and kind != "cpu":
            raise InputError(f"--device {text!r} names {word} twice. Name each GPU once.")
        names.append(word)
    return names


class DevicePool(ExitStack):
    """Opens a run's devices, and closes them when it ends."""

    def __init__(self, timeout: float, warn: Callable[[str], None]) -> None:
        super().__init__()
        self._timeout = timeout
        self._warn = warn

    def open(self, device: str, ray: str | None, meanwhile: Callable[[], object]) -> list[list[DeviceRunner]]:
        """Returns the runners of each model of GPU. `meanwhile` runs while their devices are opening."""
        names = parse_devices(device)
        kind, _, detail = names[0].partition(":")
        host = LocalHost()
        self.callback(host.shut_down)
        named = partial(DeviceRunner, timeout=self._timeout, host=host)
        if ray:
            from cktune.workers.ray import cluster_openers

            openers = self.enter_context(cluster_openers(ray, device, self._timeout, self._warn))
            runners = self._open_all(openers, meanwhile, required=False)
        elif kind in _GPU_KINDS and detail == "all":
            runners = self._open_all([partial(named, kind)], meanwhile, required=True)
            first = runners[0].description
            visible = (f"{kind}:{n}" for n in range(first.count))
            others = [partial(named, name) for name in visible if name != first.name]
            runners += self._open_all(others, lambda: None, required=False)
        else:
            runners = self._open_all([partial(named, name) for name in names], meanwhile, required=True)
        if not runners:
            raise DeviceError("No device of the cluster could be opened. The warnings above say why.")
        models: dict[DeviceId, list[DeviceRunner]] = defaultdict(list)
        for runner in runners:
            models[runner.description.identity].append(runner)
        return [self._with_one_driver(alike) for alike in models.values()]

    def _open_all(
        self, openers: Sequence[Opener], meanwhile: Callable[[], object], *, required: bool
    ) -> list[DeviceRunner]:
        futures = list(map(_in_background, openers))
        for future in futures:
            # However the run ends, a runner is closed, even one that opens only afterwards.
            self.callback(future.add_done_callback, _close)
        meanwhile()
        runners = []
        for future in futures:
            try:
                runners.append(future.result())
            except DeviceError as error:
                if required:
                    raise
                self._warn(f"A device is left out. {error}")
        return runners

    def _with_one_driver(self, alike: list[DeviceRunner]) -> list[DeviceRunner]:
        """Keeps the runners that have the commonest driver and runtime, since a report ranks one build."""
        builds = {runner: (runner.description.driver, runner.description.runtime) for runner in alike}
        usual = Counter(builds.values()).most_common(1)[0][0]
        for runner in (runner for runner in alike if builds[runner] != usual):
            self._warn(
                f"{runner.label} is left out: it has {', '.join(builds[runner])}, and the others like it "
                f"have {', '.join(usual)}. Give every node the same driver and runtime."
            )
            runner.close()
        return [runner for runner in alike if builds[runner] == usual]


def _close(opened: Future[DeviceRunner]) -> None:
    if not opened.exception():
        opened.result().close()


def _in_background(opener: Opener) -> Future[DeviceRunner]:
    """Runs `opener` on a daemon thread. A faulty GPU can hang in opening, and Ctrl-C must not wait."""
    future: Future[DeviceRunner] = Future()

    def run() -> None:
        try:
            future.set_result(opener())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="open", daemon=True).start()
    return future
