import argparse
from pathlib import Path

from datasets import WORKLOADS, ensure, scale_for_size

parser = argparse.ArgumentParser(
    "python -m datasets", description="Write benchmark inputs that are not there yet."
)
parser.add_argument("folder", type=Path)
parser.add_argument(
    "names", nargs="+", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS)
)
size = parser.add_mutually_exclusive_group()
size.add_argument("--scale", type=float, default=1.0, help="a multiple of the usual rows")
size.add_argument("--gigabytes", type=float, help="the size of the values, before compression")
arguments = parser.parse_args()
for name in arguments.names:
    scale = scale_for_size(name, arguments.gigabytes) if arguments.gigabytes else arguments.scale
    print(ensure(name, arguments.folder, scale))
