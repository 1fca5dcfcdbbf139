"""Inlined vector math in f32 and f64, within 3 ulp when denormals are flushed.

A lane's result depends on that lane alone, and not on the vector's length. Compile time is linear
in the number of instructions, so each function is as short as that accuracy allows, and what is
rare goes to the C library behind a branch.
"""
