"""The values of a loop nest as tiles: axes, offsets, masks, loads, and locals kept in registers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from hotplate.backends.gpu.operations import RELATIONS
from hotplate.backends.gpu.parts import plain_operation
from hotplate.backends.gpu.placement import Placement
from hotplate.backends.gpu.tiling import Tile, Tiling
from hotplate.backends.gpu.values import Value, Values, dimensions_of, loaded
from hotplate.backends.gpu.writer import (
    Writer,
    literal,
    pointing_to,
    stored_type,
    type_name,
    viewed,
)
from hotplate.ir.types import PRED, S32, S64, U8, integer_type
from hotplate.kernel.arithmetic import Arithmetic, identity_of
from hotplate.kernel.expressions import Axis, Combiner, Expr, Number
from hotplate.kernel.form import Buffer, Nest, Stage

_WITH_IDENTITY = frozenset({"add", "and", "fma", "maximum", "minimum", "multiply", "or", "xor"})


class Tiles(Values):
    def __init__(self, nest: Nest, tiling: Tiling) -> None:
        super().__init__(Writer(), tiling.divisible)
        self.placement = Placement(nest, tiling)
        self.held: dict[Buffer, Value] = {}
        self._carried: dict[Expr, list[Value]] = {}
        """The totals that each scan carries from one tile to the next."""
        self._index_type = S64 if nest.wide else S32
        self._sizes = [1] * self.placement.rank
        self._bounds: list[str | None] = [None] * self.placement.rank
        self.dimension = dict(self.placement.row_dimensions)
        self._open_rows()
        if self.placement.needs_workspace:
            self._row_start = self._find_row_start(nest)

    # Axes.

    def _open_rows(self) -> None:
        placement, let = self.placement, self.writer.let
        block = let(f"tl.program_id(0).to({type_name(self._index_type)})")
        varying = [axis for axis in placement.rows if not placement.rows[axis].whole]
        for axis in reversed(placement.rows):
            tile, start = placement.rows[axis], None
            if varying and axis is varying[0]:
                start = f"{block} * {tile.size}"
            elif not tile.whole:
                count = let(f"({self.number(axis.extent)} + {tile.size - 1}) // {tile.size}")
                start, block = f"{block} % {count} * {tile.size}", let(f"{block} // {count}")
            self._place(axis, tile, placement.row_dimensions.get(axis), start)

    def _place(self, axis: Axis, tile: Tile, dimension: int | None, start: str | None) -> None:
        if dimension is None:
            name = self.writer.let(start or literal(self._index_type, 0), "i")
            self.known[axis] = self._index(name, 0)
            return
        self._sizes[dimension] = tile.size
        spread = ", ".join(":" if n == dimension else "None" for n in range(len(self._sizes)))
        steps = f"tl.arange(0, {tile.size})[{spread}].to({type_name(self._index_type)})"
        name = self.writer.let(f"{start} + {steps}" if start else steps, "i")
        self.known[axis] = self._index(name, 1 << dimension)
        multiple = axis.extent if isinstance(axis.extent, int) else axis.multiple
        inside = f"{name} < {self.number(axis.extent)}"
        self._bounds[dimension] = self.writer.let(inside, "m") if multiple % tile.size else None

    def enter(self, stage: Stage) -> None:
        for axis, dimension in self.placement.stage_dimensions(stage).items():
            self._sizes[dimension] = self.placement.stages[stage][axis].size
        self.dimension = self.placement.row_dimensions | self.placement.stage_dimensions(stage)

    @contextlib.contextmanager
    def loops(self, axes: Sequence[Axis], tiles: dict[Axis, Tile]) -> Iterator[None]:
        """What is written meanwhile runs for each tile of some axes."""
        with self.scope(), contextlib.ExitStack() as stack:
            for axis in axes:
                tile, start = tiles.get(axis, Tile(1, False)), None
                if not tile.whole:
                    start = self.writer.name("at")
                    bounds = f"{literal(self._index_type, 0)}, {self.number(axis.extent)}"
                    stack.enter_context(
                        self.writer.block(f"for {start} in range({bounds}, {tile.size})")
                    )
                self._place(axis, tile, self.dimension.get(axis) if axis in tiles else None, start)
            yield

    def dimensions_in(self, axes: int) -> int:
        """The dimensions of the tile that some axes have, given as their bits."""
        return sum(1 << n for axis, n in self.dimension.items() if axis.axes & axes)

    # Shapes and masks.

    def shape(self, dimensions: int) -> tuple[int, ...]:
        if not dimensions:
            return ()
        return tuple(size if dimensions >> n & 1 else 1 for n, size in enumerate(self._sizes))

    def broadcast(self, value: Value, dimensions: int) -> Value:
        if not dimensions & ~value.dimensions:
            return value
        dimensions |= value.dimensions
        return Value(f"tl.broadcast_to({value.text}, {self.shape(dimensions)})", dimensions)

    def mask(self, dimensions: int, *conditions: Value) -> str | None:
        """Where a tile lies inside its axes, and some conditions hold."""
        terms = [bound for n, bound in enumerate(self._bounds) if bound and dimensions >> n & 1]
        return " & ".join(terms + [condition.text for condition in conditions]) or None

    # Offsets.

    def number(self, number: Number) -> str:
        if isinstance(number, int):
            return str(number)
        return f"{self.parameter(number)}.to({type_name(self._index_type)})"

    def _index(self, name: str, dimensions: int) -> Value:
        return Value(f"{name}.to(tl.int64)", dimensions, name, fits=True)

    def index(self, value: Value) -> str:
        return value.as_index or f"{value.text}.to({type_name(self._index_type)})"

    def _affine(self, expr: Expr) -> Value:
        coefficients, start = expr.attr
        terms = [self.known[term] for term in expr.args]

        def total(texts: list[str]) -> str:
            parts = [
                x if k == 1 else f"{x} * {self.number(k)}" for x, k in zip(texts, coefficients)
            ]
            return " + ".join(parts + [self.number(start)] * (start != 0))

        if not terms and isinstance(start, int):
            return self._index(self.writer.let(literal(self._index_type, start)), 0)
        name = self.writer.let(total([self.index(term) for term in terms]))
        if all(term.fits for term in terms):
            return self._index(name, dimensions_of(terms))
        return Value(f"({total([term.text for term in terms])})", dimensions_of(terms), name)

    def _find_row_start(self, nest: Nest) -> Value:
        """Where each row's locals begin in the workspace, in units of 16 bytes."""
        row = literal(S64, 0)
        for axis in nest.rows:
            row = f"({row} * {self.number(axis.extent)} + {self.known[axis].as_index})"
        start = self.writer.let(f"{row} * (({self.number(nest.local_bytes)} + 15) // 16)")
        return Value(start, dimensions_of(self.known[axis] for axis in nest.rows))

    def address(self, buffer: Buffer, offset: Expr, *others: Value) -> Value:
        """Pointers to a buffer's elements, in a shape that takes in some other values too."""
        at, dtype = self(offset), stored_type(buffer.dtype)
        if isinstance(buffer.place, int) and buffer.role == "argument":
            pointer = self.let(f"{self.writer.pointer(buffer.place, dtype)} + {self.index(at)}", at)
        else:
            base = (
                f"{self.writer.pointer(self.placement.workspace, U8)} + {self.number(buffer.place)}"
            )
            row = f"{self._row_start.text} * {16 // dtype.itemsize}"
            text = f"{pointing_to(f'({base})', dtype)} + ({row} + {self.index(at)})"
            pointer = self.let(text, at, self._row_start)
        return self.broadcast(pointer, dimensions_of(others))

    def _load(self, expr: Expr) -> Value:
        conditions = [self.known[mask] for mask in expr.args[1:]]
        if (value := self.held.get(expr.attr)) is not None:
            for condition in conditions:
                zero = literal(expr.dtype, 0)
                value = self.let(
                    f"tl.where({condition.text}, {value.text}, {zero})", condition, value
                )
            return value
        pointer = self.address(expr.attr, expr.args[0], *conditions)
        mask = self.mask(pointer.dimensions, *conditions)
        return self.let(loaded(pointer.text, expr.dtype, mask), pointer)

    # Values that loops carry.

    def variables(self, initials: Sequence[Expr], dimensions: int) -> list[Value]:
        values = [self.broadcast(self(initial), dimensions) for initial in initials]
        return [Value(self.writer.let(value.text, "a"), value.dimensions) for value in values]

    def update(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        texts = [self.broadcast(new, old.dimensions).text for old, new in zip(variables, values)]
        self.writer.assign([variable.text for variable in variables], texts)

    def _fold(self, fold: Expr) -> list[Value]:
        """In order or, along a tiled axis, as a result for each lane and then their total."""
        axes, combiner = fold.attr
        count = len(combiner.results)
        initials = fold.args[:count]
        tiles = {axis: tile for axis in axes if (tile := self.placement.folds.get(axis))}
        tiled = next((axis for axis, tile in tiles.items() if tile.size > 1), None)
        if tiled is None:
            totals = self.variables(initials, self.dimensions_in(fold.axes))
            with self.loops(axes, {}):
                self.accumulate(combiner, totals, fold.args[count:], 0)
            return totals
        dimension, joining, neutral = self.placement.fold_dimension, combiner, initials
        if (operation := plain_operation(combiner)) and operation in _WITH_IDENTITY:
            # Its initial value need not be neutral, so it is combined once, at the end.
            make, dtype = Arithmetic(), initials[0].dtype
            operation = "add" if operation == "fma" else operation
            joining = make.operator(operation, dtype)
            neutral = (make.constant(dtype, identity_of(operation, dtype)),)
        self._sizes[dimension], self.dimension[tiled] = tiles[tiled].size, dimension
        totals = self.variables(neutral, self.dimensions_in(fold.axes | tiled.axes))
        with self.loops(axes, tiles):
            self.accumulate(combiner, totals, fold.args[count:], 1 << dimension)
        del self.dimension[tiled]
        totals = self.reduce(joining, totals, 1 << dimension)
        if neutral is initials:
            return totals
        return self.combine(joining, [self(initials[0])], totals)

    def accumulate(
        self, combiner: Combiner, totals: list[Value], new: Sequence[Expr], reduced: int
    ) -> None:
        """One step of a fold or a reduction, which spares the lanes past the reduced axes' ends."""
        values = self.combine(combiner, totals, [self(expr) for expr in new])
        if mask := self.mask(reduced):
            pairs = zip(values, totals)
            values = [self.let(f"tl.where({mask}, {x.text}, {old.text})", old) for x, old in pairs]
        self.update(totals, values)

    def _along(
        self, call: str, combiner: Combiner, values: Sequence[Value], dimension: int
    ) -> list[str]:
        """The results of a reduction or a scan, which takes operands of one shape."""
        function, extra = self.combining_function(combiner)
        shape = dimensions_of(values)
        operands = "".join(f"{self.broadcast(x, shape).text}, " for x in (*values, *extra))
        results = self.writer.let(call.format(f"({operands}), {dimension}, {function}"))
        return [f"{results}[{n}]" for n in range(len(values))]

    def _collapsed(self, text: str, dimensions: int) -> Value:
        """A tensor with no dimension left is made a scalar."""
        return Value(self.writer.let(text if dimensions else f"{text}.item()"), dimensions)

    def reduce(self, combiner: Combiner, values: list[Value], reduced: int) -> list[Value]:
        for dimension in reversed(range(self.placement.rank)):
            if reduced >> dimension & 1:
                kept = values[0].dimensions & ~(1 << dimension)
                texts = self._along("tl.reduce({}, keep_dims=True)", combiner, values, dimension)
                values = [self._collapsed(text, kept) for text in texts]
        return values

    def begin_scan(self, scan: Expr, dimensions: int) -> None:
        axis, combiner = scan.attr
        across = dimensions & ~self.dimensions_in(axis.axes)
        self._carried[scan] = self.variables(scan.args[: len(combiner.results)], across)

    def _scan(self, scan: Expr) -> list[Value]:
        axis, combiner = scan.attr
        totals = self._carried[scan]
        values = [self.known[value] for value in scan.args[len(totals) :]]
        if (dimension := self.dimension.get(axis)) is None:
            results = [self.let(x.text, x) for x in self.combine(combiner, totals, values)]
            self.update(totals, results)
            return results
        across = totals[0].dimensions
        every = across | 1 << dimension
        values = [self.broadcast(value, every) for value in values]
        texts = self._along("tl.associative_scan({})", combiner, values, dimension)
        results = self.combine(combiner, totals, [Value(text, every) for text in texts])
        results = [
            self.let(self.broadcast(result, every).text, Value("", every)) for result in results
        ]
        # The tile's last element is picked out by a sum in which the others' bits count as zero.
        size = self._sizes[dimension]
        last = self.writer.let(f"{self.known[axis].as_index} % {size} == {size - 1}")
        for total, result, value in zip(totals, results, combiner.results):
            bits = (
                PRED
                if value.dtype is PRED
                else integer_type(8 * value.dtype.itemsize, signed=False)
            )
            picked = (
                f"tl.where({last}, {viewed(result.text, bits)}.to(tl.uint{max(32, bits.bits)}), 0)"
            )
            ends = f"tl.sum({picked}, {dimension}, keep_dims=True).to({type_name(bits)})"
            self.update([total], [self._collapsed(viewed(ends, value.dtype), across)])
        return results

    def compute(self, expr: Expr) -> Value:
        match expr.op:
            case "affine":
                return self._affine(expr)
            case "quotient" | "modulo":
                dividend = self.known[expr.args[0]]
                sign = "//" if expr.op == "quotient" else "%"
                name = self.writer.let(f"{self.index(dividend)} {sign} {self.number(expr.attr)}")
                return self._index(name, dividend.dimensions)
            case "load":
                return self._load(expr)
            case "constant" if expr.dtype is S64 and abs(expr.attr) < 2**31:
                return self._index(self.writer.let(literal(self._index_type, expr.attr)), 0)
            case "compare" if all(self.known[arg].fits for arg in expr.args):
                x, y = (self.known[arg] for arg in expr.args)
                return self.let(f"{x.as_index} {RELATIONS[expr.attr[0]]} {y.as_index}", x, y)
            case "scan":
                self.several[expr] = self._scan(expr)
                return self.several[expr][0]
            case "result" if (fold := expr.args[0]).op == "fold" and fold not in self.known:
                self.several[fold] = self._fold(fold)
                self.known[fold] = self.several[fold][0]
        return super().compute(expr)
