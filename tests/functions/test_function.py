"""`cktune.custom.function`, with NumPy functions on the cpu device."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cktune
from cktune.devices.targets import find_target
from cktune.operators.from_entry import config_of
from cktune.operators.registry import find_operator
from cktune.spec.problem import make_problem
from tests.dispatch.exports import entry

NORM = """
    with open("imports", "a") as log:
        log.write(f"{os.getpid()}\\n")

    def inputs(rng, M, N, eps=1e-6):
        return {"x": rng.standard_normal((N, M), np.float32).T, "w": rng.random(N, np.float32), "eps": eps}

    def reference(x, w, eps):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w

    def run(x, w, eps, *, BUG, TILE):
        assert x.flags.f_contiguous
        y = reference(x, w, eps)
        if BUG == "raises":
            raise ValueError("no good")
        if BUG == "hangs":
            time.sleep(600)
        if BUG == "dies":
            os.abort()
        if BUG == "exits":
            raise SystemExit(3)
        if BUG == "one element":
            y[-1, -1] += 0.001
        if BUG == "spoils x":
            x[0, 0] = np.nextafter(x[0, 0], np.float32(9))
        if BUG == "unwritten":
            y, right = np.empty_like(y), y
            y[:-1] = right[:-1]
        return {"narrower": y.astype(np.float16), "flat": y.ravel(), "nothing": None}.get(BUG, y)

    OPERATOR = function("norm", run, inputs=inputs, reference=reference, valid=lambda N, TILE: N % TILE == 0,
                        space={"BUG": BUGS, "TILE": [16, 8]})
"""
VERDICTS = {
    "none": ("ok", ""),
    "raises": ("launch_error", r"ValueError: no good \(at .*mine.py:\d+\)"),
    "hangs": ("timeout", "no answer"),
    "dies": ("crashed", "Aborted"),
    "exits": ("crashed", "exited"),
    "one element": ("wrong", r"the result\[7, 71\] is .* \(1 of 576 wrong\)"),
    "spoils x": ("wrong", "it changed its input x"),
    "unwritten": ("wrong", r"the result\[7, 0\] is nan"),
    "narrower": ("launch_error", "returned the result as fp16, and the reference as fp32"),
    "flat": ("launch_error", r"the shape \(576,\), not \(8, 72\)"),
    "nothing": ("launch_error", "returned 0 results"),
}


def norm(write, *bugs):
    return write(NORM.replace("BUGS", repr(bugs)))


def statuses(table, name):
    return {config[name]: status for config, status in zip(table.config, table.status, strict=True)}


@pytest.mark.slow
def test_each_fault_costs_one_row_and_no_worker_imports_the_file_again(write):
    path = norm(write, *VERDICTS)
    table = cktune.tune(path, sizes="M=8,N=72", device="cpu,cpu", timeout=10, budget="1h", eps=1e-5)

    rows = {row.config.BUG: row for row in table.itertuples()}
    for bug, (status, reason) in VERDICTS.items():
        assert rows[bug].status == status and re.search(reason, rows[bug].reason), rows[bug]
    assert rows["none"].baseline and rows["none"].config.TILE == 8 and rows["none"].problem.eps == 1e-5
    # This process and the fork server, though two devices ran and three workers died.
    assert len(Path("imports").read_text().split()) == 2


@pytest.mark.slow
def test_where_importing_opens_the_gpu_each_worker_imports_ahead_of_its_turn(write, monkeypatch):
    always = property(lambda self: True, lambda self, found: None)
    monkeypatch.setattr("cktune.workers.fork_server.ForkServer.has_opened_gpu", always, raising=False)
    table = cktune.tune(norm(write, "none", "dies", "one element"), sizes="8x72", device="cpu", budget="1h")
    assert statuses(table, "BUG") == {"none": "ok", "dies": "crashed", "one element": "wrong"}
    assert len(Path("imports").read_text().split()) >= 4


@pytest.mark.slow
def test_a_function_is_resumed_exported_and_looked_up(write, cli):
    path = norm(write, "none")
    words = ("run", path, "--sizes", "8x64", "8x72", "--device", "cpu", "--json", "-P", "tile=4,8")
    assert json.loads(cli(*words).stdout)["measured"] == 5
    assert json.loads(cli(*words).stdout)["measured"] == 0
    cli("export", "--bundle", "bundle")

    tuned = cktune.load("bundle")
    assert set(tuned.config("norm", M=8, N=72)) == {"BUG", "TILE"}
    with pytest.raises(cktune.InputError, match="name it by its file"):
        tuned.config("norm", M=9, N=72)
    assert tuned.config(path, M=9, N=72) == tuned.config("norm", M=8, N=72)
    (first, _) = json.loads(Path("bundle/best.json").read_text())["entries"]
    assert first["build"]["packages"].startswith("numpy ")
    with pytest.raises(cktune.InputError, match="does not call"):
        tuned.call(path, x=np.ones((8, 72), np.float32))

    Path(path).write_text(Path(path).read_text() + "\n# edited")
    assert json.loads(cli(*words).stdout)["measured"] == 5


def test_tensors_that_are_changed_in_place_are_checked_and_refilled(write, check):
    path = write("""
        def inputs(rng, n):
            step = rng.integers(1, 9, n, np.uint8)
            return {"total": rng.random(n), "step": step, "on": rng.random(n) < 0.5}

        def reference(total, step, on):
            total += step * on
            return total.sum(), step + 125, ~on

        def run(total, step, on, *, bug):
            result = reference(total, step, on)
            total[-1] += bug == "total"
            return result[0], result[1] + (bug == "bytes"), result[2] | (bug == "flags")

        OPERATOR = function("add", run, inputs=inputs, reference=reference, in_place=["total"],
                            space={"bug": ["none", "total", "bytes", "flags"]})
    """)
    reasons = {result.config.bug: result.reason for result in check(path, "cpu", sizes=["40"])}
    assert reasons["none"] == "" and reasons["total"].startswith("total[39] is")
    assert reasons["bytes"].startswith("result 1[0] is") and reasons["flags"].startswith("result 2[")


@pytest.mark.slow
def test_the_time_limit_is_for_each_pass_and_not_the_whole_check(write, cli):
    path = small(write, run="lambda x, tile: time.sleep(1) or x + x")
    assert "1 ok" in cli("check", path, "--sizes", "4", "--max-configs", "1", "--timeout", "5s").stdout


SMALL = {
    "inputs": "lambda rng, n: {'x': rng.random(n)}",
    "reference": "lambda x: 2 * x",
    "run": "lambda x, tile: x + x",
    "space": "{'tile': [1, 2]}",
}


def small(write, **changes):
    keywords = {**SMALL, **changes}
    run = keywords.pop("run")
    return write(f"OPERATOR = function('twice', {run}, {', '.join(map('='.join, keywords.items()))})")


def test_a_worker_collects_garbage_but_not_among_its_imports(write, passes):
    path = write("""
        import gc

        def run(x, tile):
            assert gc.isenabled() and gc.get_freeze_count()
            return x + x

        OPERATOR = function("twice", run, inputs=lambda rng, n: {"x": rng.random(n)},
                            reference=lambda x: 2 * x, space={"tile": [1]})
    """)
    passes(path, "cpu", sizes=["4"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": "{'block': [1]}"}, "`space` has 'block', which `run` does not take"),
        ({"space": "{'tile': [None]}"}, "must list numbers, booleans or strings"),
        ({"space": "[1, 2]"}, "`space` must be a dict"),
        ({"inputs": "lambda rng: {}"}, "the generator and then the dimensions"),
        ({"inputs": "lambda rng, n: [1]"}, "arrays by name"),
        ({"inputs": "lambda rng, n: {'x': np.zeros(n, complex)}"}, "x is complex128"),
        ({"inputs": "lambda rng, n: {'x': 1 / 0}"}, r"mine.py:4: ZeroDivisionError"),
        ({"inputs": "lambda rng, n: {'x': [rng.random(n)]}"}, "arrays inside 'x'"),
        ({"reference": "lambda y: y"}, "`reference` takes 'y', which is none of: x, n"),
        ({"reference": "lambda x: None"}, "returned nothing"),
        ({"reference": "lambda x: {'y': x}"}, "an array or a tuple of them, not dict"),
        ({"in_place": "['z']"}, "Unknown `in_place` tensor 'z'"),
        ({"tolerance": "-1"}, "`tolerance` must be a number"),
        ({"work": "lambda n: 'much'"}, "`work` must return"),
        ({"valid": "lambda tile: None"}, "`valid` must return True or False"),
        ({"baseline": "{'block': 1}"}, "Unknown parameter in `baseline` 'block'"),
    ],
)
def test_a_mistake_in_the_file_is_named(write, changes, message):
    with pytest.raises(cktune.InputError, match=message):
        operator = find_operator(small(write, **changes))
        problem = make_problem(operator, {"n": 4})
        operator.work(problem)
        operator.implementations[0].unsupported(problem, find_target("gfx942"))


QUANTISE = """
    import ml_dtypes

    def inputs(rng, m, n):
        x = rng.standard_normal((m, n)).astype(np.float16)
        return {"x": x, "keep": np.arange(n) <= np.arange(m)[:, None]}

    def reference(x, keep):
        x = x.astype(np.float32)
        top = np.abs(x).max(1, keepdims=True)
        fp8 = (x / top * 448).astype(ml_dtypes.float8_e4m3fn)
        sums = x.astype(float).sum(1, keepdims=True).astype(np.float32)
        return np.rint(x / (top / 127)).astype(np.int8), fp8, np.where(keep, 3 * x, -1e9), sums, 3 * x

    def run(x, keep, *, bug):
        int8, fp8, masked, _, tripled = reference(x, keep)
        scaled = x * (127 / np.abs(x).max(1, keepdims=True).astype(np.float32))
        int8 = (scaled if bug == "truncates" else np.rint(scaled)).astype(np.int8)
        fp8 = (scaled * (448 / 127) * (0.97 if bug == "fp8" else 1)).astype(fp8.dtype)
        masked[keep] *= 1.01 if bug == "unmasked" else 1
        return int8, fp8, masked, x.astype(np.float32).cumsum(1)[:, -1:], tripled.astype(np.float16)

    OPERATOR = function("quantise", run, inputs=inputs, reference=reference,
                        space={"bug": ["none", "truncates", "fp8", "unmasked"]})
"""


def test_rounding_boundaries_masks_and_sums_are_judged_rightly(write, check):
    reasons = {r.config.bug: r.reason[:9] for r in check(write(QUANTISE), "cpu", sizes=["128x1024"])}
    assert reasons == {"none": "", "truncates": "result 0[", "fp8": "result 1[", "unmasked": "result 2["}


@pytest.mark.slow
def test_a_module_beside_the_file_is_imported_and_an_edit_to_it_voids_the_trials(write, cli):
    path = Path(small(write, run="run"))
    path.write_text(f"from my_kernel import run\n{path.read_text()}")
    for factor, status in ((2, 0), (30, 1)):
        Path("my_kernel.py").write_text(f"def run(x, tile):\n    return {factor} * x\n")
        done = cli("run", path, "--sizes", "8", "--device", "cpu", "--json", status=status)
        assert json.loads(done.stdout)["measured"] == 2


def test_work_and_baseline_may_be_given(write):
    path = small(write, work="lambda n: (16 * n, n)", baseline="lambda n: {'tile': min(n, 2)}")
    operator = find_operator(path)
    problem = make_problem(operator, {"n": 4})
    assert (operator.work(problem).bytes, operator.work(problem).flops) == (64, 4)
    assert operator.implementations[0].baseline(problem, find_target("gfx942")) == {"tile": 2}
    assert find_operator(small(write)).work(problem).bytes == 2 * 4 * 8


def test_an_exported_value_that_ends_in_point_zero_is_looked_up_as_it_was_tuned(write):
    path = write("""
        def inputs(rng, n):
            return {"x": rng.random(n, np.float32)}

        OPERATOR = function("same", lambda x, share, release: x, inputs=inputs, reference=lambda x: x,
                            space={"share": [1.0, 0], "release": ["2.0", "2"]})
    """)
    operator = find_operator(path)
    (implementation,) = operator.implementations
    tuned = implementation.config()
    found = config_of(implementation, replace(entry("smoothquant", "4x64"), config=tuned))
    assert str(found) == "share=1.0 release=2.0"


def test_a_value_in_double_quotes_may_hold_a_comma_a_space_or_an_equals_sign(write, cli):
    values = ["64,64", "a b", "x=1", '"text"', "plain"]
    path = small(write, space=repr({"tile": [*values, "other"]}))
    typed = 'tile="64,64","a b", "x=1","text" plain'
    cli("run", path, "--sizes", "4", "--device", "cpu", "--budget", "1h", "-P", typed)
    rows = json.loads(cli("report", "--all", "--format", "json").stdout)
    assert sorted(row["config"]["tile"] for row in rows) == sorted(values)
