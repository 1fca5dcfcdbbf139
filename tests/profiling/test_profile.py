"""`hotplate profile`: its table, its trace and its page."""

import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser

ATTACK = "<img src=x onerror=alert(1)>"
SCRIPT = f"""
import sys
import jax, jax.numpy as jnp, numpy as np

def step(x, _):
    with jax.named_scope("{ATTACK}"):
        return jnp.tanh(x @ x), None  # </pre>{ATTACK}

def model(x):
    return jax.lax.scan(step, x, length=5)[0]

model.__name__ = "{ATTACK}"
jax.jit(model)(np.ones((96, 96), np.float32)).block_until_ready()
print("arguments:", sys.argv[1:])
raise ValueError("the script's own")
"""


def test_the_table_the_trace_and_the_page(tmp_path):
    (tmp_path / "<b>model.py").write_text(SCRIPT)
    line = "profile --html page.html <b>model.py -- --top 1"
    finished = subprocess.run(
        [sys.executable, "-m", "hotplate.cli", *line.split()],
        cwd=tmp_path, env={**os.environ, "JAX_PLATFORMS": "cpu"}, capture_output=True, text=True,
    )  # fmt: skip
    assert finished.returncode == 1 and "ValueError: the script's own" in finished.stderr
    assert "runpy" not in finished.stderr
    assert "arguments: ['--top', '1']" in finished.stdout
    assert re.search(r" 5  contraction_\w+ +<b>model.py:7  return jnp.tanh", finished.stdout)
    assert "100.0% of it traced to source lines" in finished.stdout

    events = json.loads((tmp_path / "hotplate-trace.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    (loop,) = [e for e in events if e["name"] == "while"]
    products = [e for e in events if e["name"].startswith("contraction")]
    assert [tracks[e["tid"]] for e in products] == ["stream 0"] * 5
    assert all(0 <= e["ts"] - loop["ts"] <= loop["dur"] for e in products)
    assert {"passes", "code"} <= {
        e["name"] for e in events if tracks.get(e.get("tid")) == "compiler"
    }

    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_text())
    assert (
        tags.isdisjoint({"img", "script", "link", "src", "onerror"}) and {"svg", "circle"} <= tags
    )
    text = " ".join(texts)
    for expected in ("<b>model.py:7", f"</pre>{ATTACK}", "dot(", "Assembly", "passes", "Memory"):
        assert expected in text
