"""The six core methods as timed jobs, for `gpucube bench` and the benchmark suite."""
