"""Mixes random files, refused files, changes by `ip`, deleted devices, SIGKILL and restarts.

After each, the state must be that of a fresh start with what others added, traffic on what did
not change must have lost nothing over reloads, and no packet may have crossed a VRF.
"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import editor
import expect
import story
from disturbances import DISTURBANCES
from namespace import Namespace
from refusals import REFUSALS
from story import Options, Story

OPTIONAL = [*editor.EDITS, *editor.FEATURES, *DISTURBANCES, *REFUSALS, *story.FEATURES]
OPTIONAL += ["kill", "restart"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="test/reconcile/run", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="the first seed (default: 1)")
    add("--seeds", type=int, default=1, help="how many to run (default: 1)")
    add("--steps", type=int, default=4, help="for each seed (default: 4)")
    add("--jobs", type=int, default=3, help="seeds at a time (default: 3)")
    add("--patience", type=float, default=expect.patience, help="seconds to wait for anything")
    add("--verbose", action="store_true", help="also tell the stories of seeds that pass")
    leave_out = f"leave out any of: {', '.join(OPTIONAL)}"
    add("--without", nargs="+", default=[], choices=OPTIONAL, metavar="NAME", help=leave_out)
    return parser.parse_args()


def has_vrf_devices() -> bool:
    try:
        Namespace().ip("link add probe type vrf table 1")
    except ChildProcessError:
        return False
    return True


def run_seed(options: Options, seed: int) -> tuple[bool, str]:
    """Whether it passed, and its story. A failure leaves its files and logs."""
    folder = Path(tempfile.mkdtemp(prefix=f"reconcile-{seed}-"))
    played = Story(seed, options, folder)
    faults = []
    try:
        played.play()
    except expect.PropertyError as error:
        faults.append(str(error))
    except Exception:
        faults.append(traceback.format_exc())
    finally:
        played.close()
    faults += [report.read_text() for report in folder.glob("*/sanitizer.*")]
    lines = [f"seed {seed}:", *(f"  {line}" for line in played.lines)]
    if faults:
        lines += [f"  log: {line}" for line in played.log().splitlines()[-10:]]
        lines += [f"FAILED seed {seed}: {fault}" for fault in faults]
        lines += [f"Files and logs are in {folder}. To run it alone: --seed {seed} --seeds 1", ""]
    else:
        shutil.rmtree(folder)
    return not faults, "\n".join(lines)


def main() -> int:
    arguments = parse_arguments()
    expect.patience = arguments.patience
    options = Options(arguments.steps, frozenset(arguments.without), has_vrf_devices())
    if not options.has_host_vrfs:
        print(
            "This kernel has no VRF devices, so interfaces in VRFs have host = false.", flush=True
        )
    seeds = range(arguments.seed, arguments.seed + arguments.seeds)
    failed = 0
    # A process for each seed, whose end frees the seed's namespaces, sockets and threads.
    with multiprocessing.get_context("fork").Pool(arguments.jobs, maxtasksperchild=1) as pool:
        for has_passed, text in pool.imap_unordered(partial(run_seed, options), seeds):
            failed += not has_passed
            if arguments.verbose or not has_passed:
                print(text, flush=True)
    print(f"{len(seeds) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
