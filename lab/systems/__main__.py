"""`prepare` fetches and builds what the systems tests need. `run COMMAND` runs one among them."""

import argparse
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from lab import tools
from lab.errors import LabError
from lab.systems import cluster, images, kueue, namespaces, packages


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m lab.systems", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("prepare")
    verbs.add_parser("run").add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise LabError("the systems tests need root, on Debian 12")
    with tools.lock("systems"):
        packages.unpack()
    if arguments.verb == "run":
        return namespaces.run(arguments.command or ["bash"])
    cluster.fetch_dns()
    # Each takes minutes at first, and neither keeps two cores busy throughout.
    with tools.lock("images"), ThreadPoolExecutor() as pool:
        built = pool.submit(kueue.build)
        status = namespaces.run([sys.executable, "-m", images.__name__], network=True)
        built.result()
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (LabError, subprocess.CalledProcessError) as error:
        sys.exit(f"lab: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
