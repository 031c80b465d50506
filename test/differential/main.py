"""Gives a Linux router and ours the same random settings and packets. The same must come out."""

import argparse
import shutil
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import seeds
from daemon import sanitizer_reports
from expect import PropertyError
from namespace import Namespace
from pair import Pair
from probing import DisagreementError
from scenario import FEATURES, Scenario, draw_scenario

_pairs: dict[Path, Pair] = {}  # this process's, if it has one, by its folder


def parse_arguments() -> argparse.Namespace:
    parser = seeds.make_parser("test/differential/run", __doc__, FEATURES)
    add = partial(parser.add_argument, action="store_true")
    add("--both-linux", help="test the test: put Linux in the daemon's place")
    add("--no-shrink", help="do not look for the settings that matter to a failure")
    return parser.parse_args()


def play(arguments: argparse.Namespace, folder: Path, scenario: Scenario) -> tuple[bool, list[str]]:
    if folder not in _pairs:
        _pairs[folder] = Pair(None if arguments.both_linux else folder / "daemon")
    pair = _pairs[folder]
    try:
        tally = pair.judge(scenario, arguments.patience)
    except DisagreementError as first:
        scenario, error = (scenario, first) if arguments.no_shrink else pair.shrink(scenario, first)
        return False, [*scenario.lines(), *str(error).splitlines()]
    return True, [*scenario.lines(), f"{tally.leases} leases, {tally.second_tries} second tries"]


def run_seed(arguments: argparse.Namespace, parent: Path, seed: int) -> tuple[bool, str]:
    """Whether it passed, and its story. After a failure, the next seed gets new routers."""
    folder = next(iter(_pairs), None) or Path(tempfile.mkdtemp(dir=parent))
    scenario = draw_scenario(seed, arguments.without)
    try:
        has_passed, lines = play(arguments, folder, scenario)
    except PropertyError as error:
        has_passed, lines = False, [*scenario.lines(), str(error)]
    except Exception:
        has_passed, lines = False, traceback.format_exc().splitlines()
    reports = sanitizer_reports(folder)
    if has_passed and not reports:
        return True, "\n  ".join([f"seed {seed}:", *lines])
    if folder in _pairs:
        _pairs.pop(folder).close()
    lines += [*reports, f"The daemon's files are in {folder}. To run it alone: --seed {seed}"]
    return False, "\n  ".join([f"FAILED seed {seed}:", *lines])


def may_rewrite_packets() -> bool:
    rule = "table ip t { chain c { ip ttl set 1; }; }"
    try:
        Namespace().run("nft", rule)
    except ChildProcessError:
        return False
    return True


def main() -> int:
    arguments = parse_arguments()
    if not may_rewrite_packets():
        print("nftables may not write to packets here, so no flow earns a lease. Run this as root.")
        arguments.without.append("mangle")
    parent = Path(tempfile.mkdtemp(prefix="differential-"))
    status = seeds.run_seeds(arguments, partial(run_seed, arguments, parent))
    if status == 0:
        shutil.rmtree(parent)
    return status


if __name__ == "__main__":
    sys.exit(main())
