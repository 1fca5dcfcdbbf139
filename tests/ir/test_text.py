"""HLO text, in and out."""

import random
import re

import hlo
import numpy as np
import pytest
from fuzzing.steps import random_program
from sampling import FULL

from hotplate.ir.builder import Builder
from hotplate.ir.evaluator import evaluate
from hotplate.ir.graph import Module, SourceLine
from hotplate.ir.parser import ParseError, parse
from hotplate.ir.plain import plain_module
from hotplate.ir.printer import to_text
from hotplate.ir.types import DTYPES, F32, TOKEN, ArrayType
from hotplate.ir.verifier import verify

NESTED = """HloModule nested, input_output_alias={ {1,0}: (1, {1}, may-alias) }

FileNames
1 "a//b.py"

FileLocations
1 {file_name_id=1 function_name_id=1 line=9}

StackFrames
1 {file_location_id=1 parent_frame_id=1}

%more (s: (s32[], (f32[2], f32[2]))) -> pred[] {
  %s = (s32[], (f32[2]{0}, f32[2]{0})) parameter(0)
  %i = s32[] get-tuple-element(%s), index=0
  %three = s32[] constant(3)
  ROOT %less = pred[] compare(s32[] %i, s32[] %three), direction=LT, type=SIGNED
}

swap {
  s = (s32[], (f32[2], /*index=1*/f32[2])) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  pair = (f32[2], f32[2]) get-tuple-element(s), index=1
  x = f32[2] get-tuple-element(pair), index=0
  y = f32[2] get-tuple-element(pair), index=1
  one = s32[] constant(1)
  next = s32[] add(i, one), metadata={op_name="jit(f)/add" stack_frame_id=1}
  sum = f32[2] add(x, y)
  swapped = (f32[2], f32[2]) tuple(y, sum)
  ROOT t = (s32[], (f32[2], f32[2])) tuple(next, swapped)
}

ENTRY main {
  pair = (f32[2], f32[2]) parameter(1)
  i = s32[] parameter(0)
  s = (s32[], (f32[2], f32[2])) tuple(i, pair)
  ROOT w = (s32[], (f32[2], f32[2])) while(s), condition=%more, body=swap,
    backend_config={"known_trip_count":{"n":"3"}}
}
"""

OPTIMISED = """HloModule optimised, is_scheduled=true
fused {
  p = f32[2,3]{0,1} parameter(0)
  ROOT n = f32[2,3]{0,1} negate(p)
}
ENTRY main {
  x = f32[3,2]{1,0:T(8,128)} parameter(0)
  t = f32[2,3]{0,1} bitcast(x)
  f = f32[2,3]{0,1} fusion(t), kind=kLoop, calls=fused
  start = (f32[2,3]{1,0}, f32[2,3]{0,1}, u32[]) copy-start(f)
  c = f32[2,3]{1,0} copy-done(start)
  ROOT flat = f32[6]{0} bitcast(c)
}
"""

BRANCHES = """
negate { x = f32[] parameter(0) ROOT y = f32[] negate(x) }
count { n = s32[] parameter(0) ROOT y = f32[] convert(n) }
ENTRY main {
  p = pred[] parameter(0)
  x = f32[] constant(2.5)
  n = s32[] constant(7)
  ROOT c = f32[] conditional(p, x, n), true_computation=negate, false_computation=count
}
"""


def test_nested_tuples_are_flattened():
    module = parse(NESTED)
    count, x, y = evaluate(module, [np.int32(0), np.float32([1, 0]), np.float32([0, 1])])
    assert (count, x.tolist(), y.tolist()) == (3, [1, 2], [2, 3])
    assert module.donated == {2: 1}


def test_source_lines_come_from_stack_frames():
    text = to_text(parse(NESTED), locations=True)
    (body,) = [op.attrs["body"] for op in parse(text).entry.ops if op.opcode == "while"]
    assert body.results[0].location == SourceLine("a//b.py", 9, "jit(f)/add")


@pytest.mark.parametrize("prepare", [lambda module: module, plain_module])
def test_optimised_text_keeps_its_meaning(prepare):
    (flat,) = evaluate(prepare(parse(OPTIMISED)), [np.arange(6, dtype="f4").reshape(3, 2)])
    assert flat.tolist() == [0, -2, -4, -1, -3, -5]


def test_a_plain_module_has_no_trace_of_optimisation():
    module = plain_module(parse(OPTIMISED))
    verify(module)
    assert hlo.opcodes(module).keys().isdisjoint({"bitcast", "fusion", "copy", "copy-start"})
    assert "{0,1}" not in to_text(module)


@pytest.mark.parametrize(("predicate", "expected"), [(True, -2.5), (False, 7)])
def test_branches_take_their_own_operands(predicate, expected):
    assert evaluate(parse(BRANCHES), [np.bool_(predicate)]) == [expected]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", " // it's a \"remark {\n"),
        lambda text: "/* one\n two */" + text.replace(" = ", "\t= /* } */ "),
        str.strip,
    ],
)
def test_how_a_file_is_saved_changes_nothing(rewrite):
    assert to_text(parse(rewrite(NESTED)), locations=True) == to_text(parse(NESTED), locations=True)


def test_random_programs_round_trip():
    for seed in range(2000 if FULL else 150):
        text = to_text(random_program(seed)[0])
        assert to_text(parse(text)) == text


@pytest.mark.parametrize("dtype", [d for d in DTYPES.values() if d is not TOKEN], ids=str)
def test_constants_keep_their_bits(dtype):
    size = 600 * dtype.itemsize
    raw = np.random.default_rng(0).integers(0, 2 ** min(dtype.bits, 8), size, np.uint8)
    values = raw.view(dtype.numpy).reshape(2, 3, 100)
    if dtype.is_float and dtype.bits == 8:  # Text has no payloads for their NaNs.
        values = np.where(values != values, values.dtype.type("nan"), values)
    b = Builder()
    (read,) = evaluate(parse(to_text(b.build("main", [b.constant(values)]))), [])
    assert read.tobytes() == values.tobytes()


def test_names_and_strings_survive():
    b = Builder(SourceLine('C:\\my "files"\\é.py', 3, "a\nb // c"))
    attrs = {"custom_call_target": "x", "backend_config": '{"a": [1]}\x00', "aliases": ((0, 0),)}
    x = b.parameter(ArrayType(F32, (2,)))
    results = b.emit_many("custom-call", [x], [x.array], **attrs)
    module = Module("1 <odd> name", b.build("{", results), {0: None})
    read = parse(to_text(module, locations=True))
    assert (read.entry.ops[1].attrs, read.entry.ops[1].location) == (attrs, b.location)
    assert read.donated == {0: None}


@pytest.mark.parametrize(
    ("line", "column", "reason"),
    [
        ("y = f32[2] add(x, z)", 19, "z is not defined"),
        ("y = f32[2] ad(x, x)", 12, "does not know the operation ad"),
        ("y = f33[2] add(x, x)", 5, "unknown element type"),
        ("y = f32[3] add(x, x)", 12, r"the result should be f32\[2\]"),
        ("y = f32[2] add(x)", 12, "it takes 2 operands"),
        ("y = f32[2] add(x x)", 18, "expected ','"),
        ("x = f32[2] add(x, x)", 1, "x is defined twice"),
        ("y = f32[<=2] negate(x)", 5, "dynamic shapes"),
        ("y = f32[2]{1} negate(x)", 5, "not an order"),
        ("y = f32[2] reverse(x)", 12, "dimensions is missing"),
        ("y = f32[2] reverse(x), dimensions={0}, dimension=0", 12, "no attribute dimension"),
        ("y = f32[2] call(x), to_apply=main", 12, "main is not defined"),
        ("y = f32[2] constant({1, 2, 3})", 12, "has 2 elements, but 3"),
        ("y = f32[2,2] constant({{1}, {2, 3, 4}})", 14, "braces do not match"),
        ("y = s8[] constant(200)", 10, "out of the range"),
        ("y = f32[9] constant({...})", 12, "xla_dump_large_constants"),
        ("y = f32[4611686018427387905] iota()", 5, r"at most 2\^62"),
        ("y = " + "(" * 9999, 70, "nested more than 64"),
        ("y = f32[] constant(" + "{" * 9999, 147, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_given_its_line_and_column(line, column, reason):
    with pytest.raises(ParseError, match=reason) as caught:
        parse(f"/* two\nlines */ ENTRY main {{\nx = f32[2] parameter(0)\n{line}\n}}")
    assert (caught.value.line, caught.value.column) == (4, column)


def test_calls_nest_only_so_deep():
    definitions = ["c0 { x = f32[] parameter(0) }"] + [
        f"c{n + 1} {{ x = f32[] parameter(0) y = f32[] call(x), to_apply=c{n} }}" for n in range(65)
    ]
    assert evaluate(parse("\n".join(definitions[:65])), [np.float32(3)]) == [3]
    with pytest.raises(ParseError, match=r"line 66.*nested more than 64"):
        parse("\n".join(definitions))


def test_mangled_text_is_refused_or_well_formed():
    chooser = random.Random(0)
    texts = [NESTED, OPTIMISED, BRANCHES] * 5 + [to_text(random_program(n)[0]) for n in range(150)]
    samples = [re.findall(r"[\w.%-]+|\s+|.", text) for text in texts if len(text) < 2500]
    odd = ["-1", "0", "9" * 30, "{", "}", "{}", "()", '"', "/*", "\\777", "٣", "1.5", "true", ""]
    refused, trials = 0, 100_000 if FULL else 1500
    for _ in range(trials):
        tokens = list(chooser.choice(samples))
        for _ in range(chooser.randint(1, 2)):
            pool = chooser.choice((odd, tokens, chooser.choice(samples)))
            tokens[chooser.randrange(len(tokens))] = chooser.choice(pool)
        try:
            module = parse("".join(tokens))
        except ParseError:
            refused += 1
        else:
            verify(module)
            parse(to_text(module))
    assert trials / 2 < refused < trials
