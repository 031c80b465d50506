"""Mixes random files, refused files, changes by `ip`, deleted devices, SIGKILL and restarts.

After each, the state must be that of a fresh start with what others added, traffic on what did
not change must have lost nothing over reloads, and no packet may have crossed a VRF.
"""

import argparse
import shutil
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import editor
import expect
import seeds
import story
from daemon import sanitizer_reports
from disturbances import DISTURBANCES
from namespace import Namespace
from refusals import REFUSALS
from story import Options, Story

OPTIONAL = [*editor.EDITS, *editor.FEATURES, *DISTURBANCES, *REFUSALS, *story.FEATURES]
OPTIONAL += ["kill", "restart"]


def parse_arguments() -> argparse.Namespace:
    parser = seeds.make_parser("test/reconcile/run", __doc__, OPTIONAL)
    parser.add_argument("--steps", type=int, default=4, help="for each seed (default: 4)")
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
    faults += sanitizer_reports(folder)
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
    options = Options(arguments.steps, frozenset(arguments.without), has_vrf_devices())
    if not options.has_host_vrfs:
        print(
            "This kernel has no VRF devices, so interfaces in VRFs have host = false.", flush=True
        )
    # A process for each seed, whose end frees the seed's namespaces, sockets and threads.
    return seeds.run_seeds(arguments, partial(run_seed, options), seeds_per_process=1)


if __name__ == "__main__":
    sys.exit(main())
