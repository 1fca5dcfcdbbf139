"""Where a program's time goes: benchmarks, the profiler and its reports."""
