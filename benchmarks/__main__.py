"""Runs the benchmarks that the command line names, or all of them."""

import sys

from benchmarks import (
    against_peers,
    caching,
    control,
    jobs,
    kernel,
    safety,
    saving,
    scale,
    variables,
)

BENCHMARKS = {
    "gap": against_peers.measure_gap,
    "cost": against_peers.measure_cost,
    "memory": against_peers.measure_memory,
    "lifetime": caching.compare_cache_lifetimes,
    "cell": kernel.measure_cell_latency,
    "load": kernel.measure_load_time,
    "bulk": kernel.measure_bulk_data,
    "stop": control.measure_stop_latency,
    "recovery": control.measure_recovery_time,
    "journal": scale.measure_long_journals,
    "save": saving.measure_many_files,
    "large": saving.measure_large_file,
    "variables": variables.compare_with_peers,
    "namespaces": variables.measure_other_namespaces,
    "sandbox": safety.measure_sandbox,
    "attribution": safety.measure_attribution,
    "redaction": safety.measure_redaction,
    "recall": safety.measure_recall,
    "beside": jobs.measure_cells_beside_job,
    "fits": jobs.measure_parallel_fits,
    "start": jobs.measure_job_start,
    "commands": scale.measure_commands,
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"No such benchmark: {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n== {name}", flush=True)
    BENCHMARKS[name]()
