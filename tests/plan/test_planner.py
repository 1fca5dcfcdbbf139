"""Plans of random programs, run on a model of memory that notices every stray read and write."""

import random

import numpy as np
import pytest
from sampling import FULL

from hotplate.ir.attributes import Literal
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.types import S32, ArrayType, TupleType
from hotplate.plan import executable as thunks
from hotplate.plan.planner import plan
from hotplate.plan.thunks import KernelUse

CELL = thunks.ALIGNMENT
SMALL, MEDIUM, LARGE = TYPES = [ArrayType(S32, (cells * CELL // 4,)) for cells in (1, 2, 5)]


def compute(function, operands, count):
    """A value is one number. Most kernels mix their operands, so that any mix-up shows."""
    named = {"zero": lambda: 0, "next": lambda n: n + 1, "below": lambda n, m: int(n < m % 4)}
    if function in named:
        return [named[function](*operands)]
    return [hash((function, i, *operands)) % 1009 for i in range(count)]


class Program:
    def __init__(self, seed=0):
        self.random = random.Random(seed)
        self.kernels, self.functions, self.ops = {}, [], []

    def add(self, opcode, operands, type_, **attrs):
        self.ops.append(Op(opcode, tuple(operands), type_, attrs))
        return self.ops[-1]

    def several(self, opcode, operands, types, **attrs):
        op = self.add(opcode, operands, TupleType(tuple(types)), **attrs)
        return [self.add("get-tuple-element", [op], t, index=i) for i, t in enumerate(types)]

    def kernel(self, operands, types, function=None, aliases=(), reusable=()):
        entry = len(self.functions)
        self.functions.append((function or entry, {*aliases, *reusable}, set(aliases)))
        results = self.several("fusion", operands, types, entry=entry, aliases=tuple(aliases))
        self.kernels[results[0].operands[0]] = KernelUse(((entry, b"", ()),), "", tuple(reusable))
        return results

    def computation(self, types, write):
        outer, self.ops = self.ops, []
        parameters = [self.add("parameter", [], t, number=i) for i, t in enumerate(types)]
        results = list(write(*parameters))
        computation, self.ops = Computation("c", parameters, self.ops, results), outer
        return computation

    def loop(self, state, body, trips=None):
        """A counted loop. Unless `trips` is given, the count comes from the state."""
        types = [SMALL, *(value.type for value in state)]
        condition = self.computation(
            types, lambda n, first, *_: self.kernel([n, first], [SMALL], "below")
        )
        bound = self.computation(
            types, lambda n, *rest: [*self.kernel([n], [SMALL], "next"), *body(*rest)]
        )
        attrs = {} if trips is None else {"trip_count": trips}
        start = self.kernel([], [SMALL], "zero")
        return self.several(
            "while", start + state, types, condition=condition, body=bound, **attrs
        )[1:]

    def choose(self, index, operands, types, branches):
        made = tuple(self.computation([x.type for x in operands], branch) for branch in branches)
        return self.several("conditional", [index, *operands], types, branch_computations=made)

    def pick(self, values, type_):
        fitting = [value for value in values if value.type == type_]
        if not fitting:
            return self.kernel(values[-2:], [type_])[0]
        return self.random.choice(fitting[-self.random.choice((1, 2, 9)) :])

    def anything(self, given, types, depth):
        values, rng = list(given), self.random
        for _ in range(rng.randrange(7)):
            operands = rng.choices(values[-rng.choice((3, 9)) :], k=rng.randint(1, 3))
            values += self.any_operation(operands, depth)
        return [
            given[i] if i < len(given) and given[i].type == t and rng.random() < 0.2
            else self.pick(values, t)
            for i, t in enumerate(types)
        ]  # fmt: skip

    def any_operation(self, operands, depth):
        rng, types = self.random, [operand.type for operand in operands]
        kind = rng.randrange(12 if depth else 9)
        if kind == 0:
            value = Literal(np.full(types[0].shape, rng.randrange(9), np.int32))
            return [self.add("constant", [], types[0], value=value)]
        if kind == 1:
            return [self.add(rng.choice(("bitcast", "copy")), operands[:1], types[0])]
        if kind == 2:
            return self.several("opt-barrier", operands, types)
        if kind in (9, 10):
            trips = rng.choice((None, None, 0, 1, 2, 3))
            return self.loop(operands, lambda *state: self.anything(state, types, depth - 1), trips)
        results = rng.choices(types + TYPES[:1], k=rng.randint(1, 2))
        if kind == 11:
            branches = [lambda *xs: self.anything(xs, results, depth - 1)] * rng.randint(1, 3)
            return self.choose(rng.choice(operands), operands, results, branches)
        pairs = [(r, o) for r, a in enumerate(results) for o, b in enumerate(types) if a == b]
        aliases = rng.sample(pairs, 1) if pairs and kind < 6 else ()
        reusable = [pair for pair in pairs if rng.random() < 0.7]
        return self.kernel(operands, results, aliases=aliases, reusable=reusable)

    def plan(self, types, write, donated=None):
        self.module = Module("test", self.computation(types, write), donated or {})
        return plan(self.module, self.kernels)

    def evaluate(self, computation, arguments):
        values = dict(zip(computation.parameters, arguments))
        for op in computation.ops[len(arguments) :]:
            values[op] = self.value_of(op, [values[operand] for operand in op.operands])
        return [values[result] for result in computation.results]

    def value_of(self, op, operands):
        match op.opcode:
            case "constant":
                return int(op.attrs["value"].array[0])
            case "get-tuple-element":
                return operands[0][op.attrs["index"]]
            case "opt-barrier":
                return operands
            case "fusion":
                return compute(self.functions[op.attrs["entry"]][0], operands, 2)
            case "conditional":
                branches = op.attrs["branch_computations"]
                return self.evaluate(branches[operands[0] % len(branches)], operands[1:])
            case "while":
                trips = op.attrs.get("trip_count")
                while (
                    self.evaluate(op.attrs["condition"], operands)[0]
                    if trips is None
                    else operands[0] < trips
                ):
                    operands = self.evaluate(op.attrs["body"], operands)
                return operands
        return operands[0]


class Machine:
    """Memory is cells, and a buffer that holds a value holds it, and an offset, in each cell."""

    def __init__(self, program, executable, arguments):
        self.program, self.executable, self.memory = program, executable, {}
        self.cells = [
            [(b.allocation, b.offset // CELL + i) for i in range(b.size // CELL)]
            for b in executable.buffers
        ]
        self.read_only = set()
        for cells, buffer in zip(self.cells, executable.buffers):
            allocation = executable.allocations[buffer.allocation]
            assert buffer.offset % CELL == 0 and buffer.offset + buffer.size <= allocation.size
            if allocation.kind == "constant":
                self.write(cells, allocation.data[buffer.offset])
            elif allocation.kind == "parameter":
                self.write(cells, arguments[buffer.allocation])
        for number, allocation in enumerate(executable.allocations):
            if allocation.kind == "constant" or (
                allocation.kind == "parameter" and not executable.parameters[number].donated
            ):
                self.read_only.add(number)

    def read(self, cells):
        value = self.memory[cells[0]][0]
        assert [self.memory[cell] for cell in cells] == [(value, i) for i in range(len(cells))]
        return value

    def write(self, cells, value):
        assert cells[0][0] not in self.read_only
        self.memory.update({cell: (value, i) for i, cell in enumerate(cells)})

    def results(self):
        self.run(self.executable.main)
        results = self.executable.results
        assert len({result.allocation for result in results}) == len(results)
        return [
            self.read([(result.allocation, i) for i in range(result.type.nbytes // CELL)])
            for result in results
        ]

    def run(self, thunk):
        cells = self.cells
        match thunk:
            case thunks.Sequence(children):
                for child in children:
                    self.run(child)
            case thunks.Copy(source, destination):
                assert len(cells[source]) == len(cells[destination])
                assert set(cells[source]).isdisjoint(cells[destination])
                self.write(cells[destination], self.read(cells[source]))
            case thunks.Conditional(index, branches):
                self.run(branches[self.read(cells[index]) % len(branches)])
            case thunks.While():
                self.loop(thunk)
            case thunks.Kernel(entry, reads, writes):
                function, may_share, must_share = self.program.functions[entry]
                for r, result in enumerate(writes):
                    assert all(set(cells[result]).isdisjoint(cells[w]) for w in writes[:r])
                    for o, operand in enumerate(reads):
                        if cells[result] == cells[operand]:
                            assert (r, o) in may_share
                        else:
                            assert set(cells[result]).isdisjoint(cells[operand])
                            assert (r, o) not in must_share
                values = compute(function, [self.read(cells[i]) for i in reads], len(writes))
                for result, value in zip(writes, values):
                    self.write(cells[result], value)

    def loop(self, thunk):
        trips = 0
        while trips != thunk.trip_count:
            if thunk.trip_count is None:
                self.run(thunk.condition)
                if not self.read(self.cells[thunk.predicate]):
                    break
            self.run(thunk.body)
            self.swap(thunk)
            trips += 1
        if trips % 2:
            self.swap(thunk)
            for state, spare in thunk.swaps:
                self.run(thunks.Copy(spare, state))

    def swap(self, thunk):
        for state, spare in thunk.swaps:
            self.cells[state], self.cells[spare] = self.cells[spare], self.cells[state]


def checked(program, types, write, donated=None):
    executable = program.plan(types, write, donated)
    arguments = [101 + 2 * i for i in range(len(types))]
    expected = program.evaluate(program.module.entry, arguments)
    assert Machine(program, executable, arguments).results() == expected
    return executable


def count(kind, thunk):
    return sum(isinstance(each, kind) for each in thunks.walk(thunk))


def temporary_bytes(executable):
    return sum(each.size for each in executable.allocations if each.kind == "temporary")


def the_loop(executable):
    return next(each for each in thunks.walk(executable.main) if isinstance(each, thunks.While))


def check_random_program(seed):
    program = Program(seed)
    rng = program.random
    kinds = TYPES[: rng.randint(1, 3)]
    types, results = (
        rng.choices(kinds, k=rng.randint(1, 4)),
        rng.choices(kinds, k=rng.randint(1, 4)),
    )
    names = [None, *range(len(results))]
    donated = {i: rng.choice(names) for i in range(len(types)) if rng.random() < 0.5}
    checked(program, types, lambda *given: program.anything(given, results, depth=3), donated)


@pytest.mark.parametrize("batch", range(40 if FULL else 3))
def test_random_programs_give_the_right_results(batch):
    for seed in range(400 * batch, 400 * (batch + 1)):
        check_random_program(seed)


def test_a_chain_of_elementwise_kernels_lives_in_its_result():
    p = Program()

    def chain(x):
        for _ in range(5):
            (x,) = p.kernel([x], [LARGE], reusable=[(0, 0)])
        return [x]

    executable = checked(p, [LARGE], chain)
    assert (temporary_bytes(executable), count(thunks.Copy, executable.main)) == (0, 0)


def test_dead_buffers_are_reused():
    p = Program()

    def chain(x):
        for _ in range(20):
            (x,) = p.kernel([x], [LARGE])
        return [x]

    assert temporary_bytes(checked(p, [LARGE], chain)) == 2 * LARGE.nbytes


def test_large_values_are_consumed_as_they_are_made():
    p = Program()

    def fan(x):
        large = [p.kernel([x], [LARGE])[0] for _ in range(10)]
        return [p.kernel([value], [SMALL])[0] for value in large]

    assert temporary_bytes(checked(p, [SMALL], fan)) == LARGE.nbytes


@pytest.mark.parametrize("named", [0, None])
def test_a_donated_parameter_is_updated_in_place_after_its_other_readers(named):
    p = Program()

    def step(x):
        return [*p.kernel([x], [LARGE], aliases=[(0, 0)]), *p.kernel([x], [SMALL])]

    executable = checked(p, [LARGE], step, {0: named})
    assert executable.parameters[0].donated and executable.results[0].allocation == 0
    assert count(thunks.Copy, executable.main) == 0


def test_a_loop_copies_nothing():
    p = Program()

    def body(weights, table, field):
        (updated,) = p.kernel([table, weights], [LARGE], aliases=[(0, 0)])
        return [weights, updated, *p.kernel([field, table], [LARGE])]

    executable = checked(p, [LARGE] * 3, lambda *state: p.loop(list(state), body, 3)[1:])
    loop = the_loop(executable)
    assert (loop.trip_count, loop.condition.thunks, count(thunks.Copy, loop)) == (3, (), 0)
    assert len(loop.swaps) == 2  # The field and the counter.
    assert count(thunks.Copy, executable.main) == 2  # The weights are read where they are.


def test_an_update_under_a_conditional_in_a_loop_is_in_place():
    p = Program()

    def body(flag, table):
        branches = [lambda a, _: [a], lambda _, b: p.kernel([b], [LARGE], aliases=[(0, 0)])]
        return [flag, *p.choose(flag, [table, table], [LARGE], branches)]

    executable = checked(p, [SMALL, LARGE], lambda *state: p.loop(list(state), body))
    assert count(thunks.Copy, the_loop(executable)) == 0


def test_a_long_chain_needs_no_recursion():
    p = Program()

    def chain(x):
        for _ in range(5000):
            (x,) = p.kernel([x], [SMALL])
        return [x]

    assert count(thunks.Kernel, p.plan([SMALL], chain).main) == 5000
