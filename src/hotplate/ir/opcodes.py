"""Every operation and the names of its attributes.

Names are HLO's. An attribute is a hashable Python value: an int, a string, a tuple, a
`Computation` or one of the classes in `attributes.py`. A name that ends in `?` may be left out.
"""

UNARY = frozenset({
    "abs", "cbrt", "ceil", "convert", "cosine", "count-leading-zeros", "erf", "exponential",
    "exponential-minus-one", "floor", "imag", "is-finite", "log", "log-plus-one", "logistic",
    "negate", "not", "popcnt", "real", "reduce-precision", "round-nearest-afz",
    "round-nearest-even", "rsqrt", "sign", "sine", "sqrt", "tan", "tanh",
})  # fmt: skip
BINARY = frozenset({
    "add", "and", "atan2", "compare", "complex", "divide", "maximum", "minimum", "multiply", "or",
    "power", "remainder", "shift-left", "shift-right-arithmetic", "shift-right-logical",
    "subtract", "xor",
})  # fmt: skip
# All operands of these have the result's shape: a scalar predicate or bound is broadcast first.
ELEMENTWISE = UNARY | BINARY | {"clamp", "fma", "select"}

COLLECTIVES = frozenset({
    "all-gather", "all-reduce", "all-to-all", "collective-broadcast", "collective-permute",
    "reduce-scatter",
})  # fmt: skip

ATTRIBUTES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(ELEMENTWISE, ()),
    "compare": ("direction", "type?"),  # EQ NE LT LE GT GE; type is TOTALORDER or absent
    "reduce-precision": ("exponent_bits", "mantissa_bits"),
    "parameter": ("number",),
    "constant": ("value",),
    "iota": ("iota_dimension",),
    "get-tuple-element": ("index",),
    # Moving data. `bitcast` is the same memory under another type, and costs nothing.
    "bitcast": (),
    "bitcast-convert": (),
    "broadcast": ("dimensions",),
    "concatenate": ("dimension",),
    "copy": (),
    "dynamic-slice": (),
    "dynamic-update-slice": (),
    "gather": ("indexing", "slice_sizes"),
    "pad": ("padding",),  # (low, high, interior) for each dimension
    "reshape": (),
    "reverse": ("dimensions",),
    "scatter": ("indexing", "to_apply", "unique_indices?"),
    "slice": ("slice",),  # (start, limit, stride) for each dimension
    "transpose": ("dimensions",),
    # Combining elements. With several inputs, the result is a tuple.
    "cumulative": ("dimension", "reverse", "to_apply"),  # Ours: inputs, then initial values.
    "reduce": ("dimensions", "to_apply"),
    "reduce-window": ("window", "to_apply"),
    "select-and-scatter": ("window", "select", "scatter"),
    "sort": ("dimension", "is_stable", "to_apply"),
    "topk": ("k", "largest"),
    "threefry": (),  # Ours: two key words and two counter words give two words, elementwise.
    # Linear algebra.
    "cholesky": ("lower",),
    "convolution": (
        "window", "dim_labels", "feature_group_count", "batch_group_count", "precision?",
    ),
    "dot": ("dimensions", "precision?"),
    "fft": ("fft_type", "fft_length"),
    "triangular-solve": ("left_side", "lower", "unit_diagonal", "transpose_a"),
    # Control. The result of each is a tuple, however many values it holds. `conditional` takes an
    # s32 index and then operands that every branch receives.
    "call": ("to_apply",),
    "conditional": ("branch_computations",),
    "custom-call": (
        "custom_call_target", "backend_config?", "has_side_effect?", "aliases?",
        "operand_layouts?", "batch_rank?", "device?",  # The last two are for the partitioner.
    ),
    # aliases: (result, operand) pairs, updated in place. rows: see `kernel/locality.py`.
    # repeats: about how many steps the loops around it take.
    # An `asynchronous` fusion runs on a side stream, and is read by a `copy-done`.
    "fusion": ("kind", "calls", "aliases?", "rows?", "repeats?", "asynchronous?"),
    "opt-barrier": (),
    "while": ("condition", "body", "trip_count?"),
    # Tokens, streams and devices.
    "after-all": (),
    "copy-start": (),
    "copy-done": (),
    "partition-id": (),
    "replica-id": (),
    # The partitioner removes these two. In the second, which is shard_map, `axes` is the tiling by
    # its own axes, and the shardings say how those divide each operand and result.
    "sharding-constraint": ("sharding",),
    "manual-computation": ("to_apply", "axes", "in_shardings", "out_shardings"),
    "all-gather": ("dimension", "replica_groups"),
    "all-reduce": ("replica_groups", "to_apply"),
    "all-to-all": ("split_dimension", "concat_dimension", "replica_groups"),
    "collective-broadcast": ("replica_groups",),
    "collective-permute": ("source_target_pairs",),
    "reduce-scatter": ("dimension", "replica_groups", "to_apply"),
}  # fmt: skip

SEED_TARGET = "hotplate_seed"
"""The custom call that gives fresh random bits each time that it runs."""
