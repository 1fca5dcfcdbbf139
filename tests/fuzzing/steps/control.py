"""Steps that loop and branch."""

from fuzzing.programs import Range, Scope, need
from fuzzing.steps.growing import grow, has_rank, is_comparable, moved, step
from fuzzing.steps.movement import updated
from hotplate.ir import types as t
from hotplate.ir.builder import trace
from hotplate.ir.rewriting import remove_dead_code


def enter(s, values, ranges):
    inner = Scope(None, s)
    for x, range_ in zip(values, ranges):
        inner.keep(inner.builder.parameter(x.type), range_, 0)
    return inner


def confined(s, b, x, bound):
    """A float forced into the whole numbers up to a bound, so that it can go round a loop."""
    range_ = s.range(x)
    if not x.dtype.is_float or (range_.bound <= bound and not range_.fraction):
        return x
    whole = b.unary("floor", x) if range_.fraction else x
    return b.clamp(b.constant(-bound, x.dtype), whole, b.constant(bound, x.dtype))


@step(7)
def loop(s, b):
    need(s.depth < 2)
    state = [s.pick(is_comparable(s)) for _ in range(s.integer(1, 4))]
    ranges = [Range(4 if x.dtype.bits < 16 else 30) for x in state]
    state = [confined(s, b, x, range_.bound) for x, range_ in zip(state, ranges)]
    start, stride, trips = (
        s.integer(-1, 2),
        s.choice((1, 1, 1, 2)),
        s.choice((0, 1, 2, 3, 5, 8, 9, 9, 11)),
    )
    limit = b.constant(start + stride * trips, t.S32)
    if s.chance(0.3):
        limit = b.binary("minimum", limit, b.binary("or", s.like(t.S32, ()), b.constant(2, t.S32)))
    state += [limit, b.constant(start, t.S32)]

    inner = enter(s, state, [*ranges, None, None])
    c = inner.builder
    *carried, bound, inner.counter = c.parameters
    grow(inner, s.integer(1, 4))
    results = []
    for x, range_ in zip(carried, ranges):
        if s.chance(0.8):
            x = inner.like(x.dtype, x.shape, exact=True) if s.chance(0.6) else x
            if has_rank(x) and s.chance(0.5):
                x = updated(inner, c, x)
            else:
                y = inner.pick(lambda y, x=x: y.type == x.type)
                x = inner.keep(c.add(x, y), s.range(x).plus(s.range(y)))
            need(s.is_exact(x))
        results.append(confined(inner, c, x, range_.bound))
    results += [bound, c.add(inner.counter, c.constant(stride, t.S32))]
    body = remove_dead_code(c.build("body", results))
    condition = trace(
        "more", [x.type for x in state], lambda b, *xs: b.compare("LT", xs[-1], xs[-2])
    )
    for result, range_ in zip(b.while_loop(condition, body, state), ranges):
        s.keep(result, range_)


@step(1)
def scalar_loops(s, b):
    """Loops inside loops over small state, which become one kernel. Two may share a body."""
    need(s.depth == 0)
    table = b.convert(s.indices((s.integer(1, 70),), 9), t.S32)
    shape = s.choice(((), (), (2,), (3, 2)))
    types = [table.array, *[t.ArrayType(t.S32, each) for each in (shape, (), ())]]
    condition = trace("more", types, lambda b, table, x, n, i: b.compare("LT", i, n))

    def repeat(b, body, table, x, n):
        return b.while_loop(condition, body, [table, x, n, b.constant(0, t.S32)])[1]

    def body_of(depth):
        inner = body_of(depth - 1) if depth else None

        def body(b, table, x, n, i):
            found = b.reshape(b.dynamic_slice(table, [i], (1,)), ())
            terms = [x, b.broadcast(found, shape), b.reverse(x, range(len(shape)))]
            for _ in range(s.integer(1, 4)):
                y = b.binary(s.choice(("add", "multiply", "xor")), *[s.choice(terms) for _ in "xy"])
                if inner and s.chance(0.6):
                    trips = b.binary("and", s.choice((found, i)), b.constant(3, t.S32))
                    y = repeat(b, inner, table, y, trips)
                terms.append(y)
            return [
                table,
                b.subtract(terms[-1], s.choice(terms[:-1])),
                n,
                b.add(i, b.full_like(i, 1)),
            ]

        return remove_dead_code(trace("body", types, body))

    start = b.convert(s.indices(shape, 9), t.S32)
    s.keep(repeat(b, body_of(s.integer(1, 2)), table, start, b.constant(s.integer(7, 12), t.S32)))


@step(2)
def conditional(s, b):
    need(s.depth < 2)
    operands = [s.pick() for _ in range(s.integer(1, 3))]
    like = s.subset(operands) or operands
    branches = []
    for _ in range(s.integer(1, 3)):
        inner = enter(s, operands, map(s.range, operands))
        grow(inner, s.integer(1, 3))
        results = [inner.pick(lambda y, x=x: y.type == x.type) for x in like]
        branches.append(remove_dead_code(inner.builder.build("branch", results)))
    index = b.convert(s.indices((), len(branches) - 1), t.S32)
    for number, result in enumerate(b.conditional(index, branches, operands)):
        moved(s, result, *(branch.results[number] for branch in branches))
