"""Converts an archive of checkpoints on a Dask cluster.

python examples/convert_on_dask.py archive/ converted/ --scheduler tcp://HOST:8786

It needs `pip install distributed`. Every worker needs this package with the extra for the format, `onnx` by default,
and must see both folders under the same paths. Start workers with `--nthreads 1`, since a process converts one file
at a time. Without --scheduler, a cluster is started on this machine.
"""

import argparse
import sys
from pathlib import Path

from distributed import Client

import nn


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("archive", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--format", default="onnx")
    parser.add_argument("--scheduler")
    options = parser.parse_args()

    client = Client(options.scheduler) if options.scheduler else Client(threads_per_worker=1, dashboard_address=None)
    with client, client.get_executor(pure=False) as executor:  # Dask would reuse the result of a pure task
        outcomes = nn.export.convert_many(
            options.archive.resolve(),
            options.output.resolve(),
            options.format,
            executor=executor,
            progress=lambda outcome, total: print(outcome.status, ascii(outcome.source.name), outcome.error or ""),
        )
    return 2 if any(outcome.error for outcome in outcomes) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (nn.Error, OSError) as error:
        sys.exit(f"error: {error}")
