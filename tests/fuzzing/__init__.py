"""A differential fuzzer: random programs on hotplate, against the evaluator or XLA.

cd tests && python -m fuzzing FIRST COUNT [--xla]
"""
