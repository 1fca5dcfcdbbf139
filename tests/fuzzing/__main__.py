"""Runs a range of seeds, and prints each failing program shrunk. The status is 1 if any fails."""

import argparse
import faulthandler
import multiprocessing
import os
import signal
import sys
from collections import Counter

os.environ.setdefault("HOTPLATE_CACHE_SIZE", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["JAX_PLATFORMS"] = "cpu"

from fuzzing.shrinking import shrink
from fuzzing.trial import fault, on_hotplate, on_xla, random_case, suits_xla
from hotplate.ir.printer import to_text

SECONDS_FOR_A_PROGRAM = 120
SHOWN_OF_A_KIND = 3

processes = multiprocessing.get_context("fork")


def exit_status(function, *arguments):
    """Runs a function in a process of its own, which may crash."""
    child = processes.Process(target=function, args=arguments)
    child.start()
    child.join()
    return child.exitcode


def report(seed, words, case):
    print(f"seed {seed}: {words}\n{to_text(case.module)}", flush=True)


def work(runs, seed, end, failures):
    faulthandler.enable()
    kinds = Counter()
    for number in range(seed.value, end):
        seed.value = number  # The parent reads this after a crash.
        signal.alarm(SECONDS_FOR_A_PROGRAM)
        case, ranges = random_case(seed.value)
        for name, run in runs.items():
            if (run is on_xla and not suits_xla(case)) or not (words := fault(case, run)):
                continue
            failures.value += 1
            kind = "Wrong" if words.startswith("Wrong") else words[:30]
            kinds[kind] += 1
            if kind != "Wrong" and kinds[kind] > SHOWN_OF_A_KIND:
                print(f"seed {seed.value} again: {words[:100]}", flush=True)
                continue

            def fails(case, run=run, kind=kind):
                signal.alarm(SECONDS_FOR_A_PROGRAM)
                return (fault(case, run) or "").startswith(kind)

            small = shrink(case, ranges, fails)
            report(seed.value, f"{name}: {fault(small, run) or words}", small)


def crashes(runs, case):
    def attempt():
        signal.alarm(SECONDS_FOR_A_PROGRAM // 10)
        for run in runs.values():
            fault(case, run)

    return exit_status(attempt) != 0


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzzing", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--xla", action="store_true", help="check XLA against the evaluator too")
    parser.add_argument("--only-xla", action="store_true", help="leave hotplate out")
    parser.add_argument("--target", help="a CPU target other than the host's, such as avx2")
    options = parser.parse_args()
    runs = {} if options.only_xla else {"hotplate": on_hotplate(options.target)}
    if options.xla or options.only_xla:
        runs["XLA"] = on_xla

    end = options.first + options.count
    seed, failures = processes.RawValue("q", options.first), processes.RawValue("q", 0)
    while seed.value < end and (status := exit_status(work, runs, seed, end, failures)):
        case, ranges = random_case(seed.value)
        small = shrink(case, ranges, lambda case: crashes(runs, case))
        report(seed.value, f"the process ended with status {status}", small)
        failures.value += 1
        seed.value += 1
    print(f"{options.count} programs, {failures.value} failures")
    return int(failures.value > 0)


sys.exit(main())
