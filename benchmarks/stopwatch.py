"""python stopwatch.py LIMIT COMMAND...: prints the command's seconds and peak MiB, as JSON.

A process starts with the peak memory of its parent, so the parent has to be this small one.
"""

import json
import resource
import subprocess
import sys
import time

limit, *command = sys.argv[1:]
start = time.perf_counter()
try:
    done = subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, timeout=float(limit)
    )
    fault = "failed" if done.returncode else None
except subprocess.TimeoutExpired:
    fault = "timed out"
seconds = time.perf_counter() - start
if fault == "failed":
    print(*done.stderr.decode(errors="replace").splitlines()[-1:], file=sys.stderr)
units_per_mib = 2**20 if sys.platform == "darwin" else 2**10
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / units_per_mib
print(json.dumps({"seconds": seconds, "peak_mib": peak, "fault": fault}))
