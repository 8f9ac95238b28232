"""Runs the test suites of torch/nn, torch/torch7 and torch/nngraph against this package, through `nn.lua`.

    python utils/suites/run.py CHECKOUTS [SUITE...] [-k PATTERN] [--timeout SECONDS]

CHECKOUTS holds the clones, named nn, torch7 and nngraph. torch7 is always needed, for its torch.Tester. The suites
are given Lua's `os`, `io`, `debug` and `load`, which a project's code never gets.
"""

import argparse
import re
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import nn

SUITES = {"nn": "nn/test.lua", "torch7": "torch7/test/test.lua", "nngraph": "nngraph/test/test_*.lua"}
STARTS = {"nn": "nn.test", "torch7": "torch.test"}
WITHOUT_TESTS = "test_old.lua"
UNCONFINE = """
local env = ...
env.os, env.io, env.debug, env.print = os, io, debug, function() end
env.torch.save, env.torch.load = env.unconfined.save, env.unconfined.load
function env.load(text, name, _, globals) return load(text, name, 't', globals or env) end
"""


class Timeout(BaseException):
    """Not an Exception, so that no pcall in a test catches it."""


def expire(*_):
    raise Timeout


def prepared(suite, file, options):
    """The harness's functions and the names of a file's tests, in a project of their own."""
    project = nn.lua.Project()
    project["unconfined"] = {"save": nn.save, "load": nn.load}
    project._bridge.lua.execute(UNCONFINE, project._bridge.environment)
    for name in "Tester.lua", "TestSuite.lua":
        project.run(options.checkouts / "torch7" / name)
    harness = project.run(Path(__file__).with_name("harness.lua"))
    if suite == "nn":
        harness["add_hessian"](lambda name: project.run(options.checkouts / "nn" / name))
    project.run(file)
    if suite in STARTS:
        project[STARTS[suite]](None, options.seed)
    return harness, harness["take_names"]()


def outcome(harness, name, options):
    signal.setitimer(signal.ITIMER_PROF, options.timeout)
    try:
        failure = harness["run"](name, options.seed)
        return ("FAIL", failure) if failure else ("PASS", "")
    except Timeout:
        return "TIMEOUT", ""
    except nn.Error as error:
        if options.traceback:
            raise
        return "ERROR", str(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run_suite(suite, options):
    counts = Counter()
    for file in sorted(options.checkouts.glob(SUITES[suite])):
        if file.name == WITHOUT_TESTS:
            continue
        for name in prepared(suite, file, options)[1]:
            if re.search(options.k, name):
                harness, _ = prepared(suite, file, options)  # some tests patch classes for good
                start = time.process_time()
                verdict, reason = outcome(harness, name, options)
                counts[verdict] += 1
                if verdict != "PASS" or options.verbose:
                    reason = " ".join(reason.split())[:400]
                    print(f"{verdict} {suite} {name} ({time.process_time() - start:.1f} s) {reason}", flush=True)
    print(f"{suite}: {counts['PASS']} of {counts.total()} pass", flush=True)
    return counts.total() == counts["PASS"] > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("-k", default="", metavar="PATTERN", help="only the tests that this regular expression finds")
    parser.add_argument("--timeout", type=float, default=300, help="CPU seconds for each test (default 300)")
    parser.add_argument("--seed", type=int, default=1, help="set before each test (default 1)")
    parser.add_argument("--traceback", action="store_true", help="stop at the first error, with Python's traceback")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the tests that pass too")
    options = parser.parse_args()
    suites = options.suites or list(SUITES)
    for suite in "torch7", *suites:
        if suite not in SUITES or not any(options.checkouts.glob(SUITES[suite])):
            parser.error(f"{options.checkouts} holds no suite named {suite}")
    signal.signal(signal.SIGPROF, expire)
    passed = [run_suite(suite, options) for suite in suites]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
