"""The command line and the tally of a seeded test."""

import argparse
import multiprocessing
from collections.abc import Callable, Sequence

import expect


def make_parser(program: str, purpose: str, optional: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=purpose)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="the first seed (default: 1)")
    add("--seeds", type=int, default=1, help="how many to run (default: 1)")
    add("--jobs", type=int, default=3, help="seeds at a time (default: 3)")
    add("--patience", type=float, default=expect.patience, help="seconds to wait for anything")
    add("--verbose", action="store_true", help="also tell the stories of seeds that pass")
    leave_out = f"leave out any of: {', '.join(optional)}"
    add("--without", nargs="+", default=[], choices=optional, metavar="NAME", help=leave_out)
    return parser


def run_seeds(
    arguments: argparse.Namespace,
    run_seed: Callable[[int], tuple[bool, str]],
    seeds_per_process: int | None = None,
) -> int:
    """`run_seed` says whether a seed passed, and tells its story. Returns the exit status."""
    expect.patience = arguments.patience
    seeds = range(arguments.seed, arguments.seed + arguments.seeds)
    failed = 0
    context = multiprocessing.get_context("fork")
    with context.Pool(arguments.jobs, maxtasksperchild=seeds_per_process) as pool:
        for has_passed, text in pool.imap_unordered(run_seed, seeds):
            failed += not has_passed
            if arguments.verbose or not has_passed:
                print(text, flush=True)
    print(f"{len(seeds) - failed} passed, {failed} failed")
    return 1 if failed else 0
