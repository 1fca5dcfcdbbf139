"""The manual's links lead somewhere, what it names exists, and its examples run.

A page's `python` blocks are run in order as one program, and then the `hotplate` commands in its
`sh` blocks. A block that needs what a test lacks, such as a GPU, follows `<!-- not run -->`.
Files count only if git tracks them, so a page cannot lean on what lies in one person's folder.
"""

import fnmatch
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from hotplate import settings

ROOT = Path(__file__).resolve().parents[2]
if not (ROOT / ".git").exists():
    pytest.skip("the docs are checked against a git checkout", allow_module_level=True)

FILES = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
TRACKED = {*FILES, *(str(folder) for file in FILES for folder in Path(file).parents)}
PAGES = [file for file in FILES if file.endswith(".md")]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PATH = re.compile(r"(?<![\w./-])(?:benchmarks|docs|examples|src|tests|\.ci)/[\w./*-]*[\w*]")

each_page = pytest.mark.parametrize("page", PAGES)


def text_of(page):
    return (ROOT / page).read_text()


def prose_of(page):
    return BLOCK.sub("", text_of(page))


def runnable(page, language):
    blocks = BLOCK.findall(text_of(page))
    return [code for skipped, kind, code in blocks if kind == language and not skipped]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_tracked_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for link in re.findall(r"\]\((?!\w+://)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = os.path.normpath(Path(page).parent / path) if path else page
        assert target in TRACKED, link
        assert not anchor or anchor in anchors_of(target), link


@each_page
def test_named_files_are_tracked(page):
    for path in PATH.findall(text_of(page)):
        assert fnmatch.filter(TRACKED, path), path
    for module in re.findall(r"`(\w+/[\w/]*\.(?:py|c|h))`", prose_of(page)):
        assert any(f"/{file}".endswith(f"/{module}") for file in FILES), module


@each_page
def test_named_make_targets_and_settings_exist(page):
    text = text_of(page)
    targets = re.findall(r"^([\w-]+):", text_of("Makefile"), re.MULTILINE)
    shell = "".join(code for _, kind, code in BLOCK.findall(text) if kind == "sh")
    named = re.findall(r"`make ([a-z][\w-]*)", text) + re.findall(r"(?m)^make ([a-z][\w-]*)", shell)
    assert set(named) <= set(targets)
    variables = {*map(str.upper, settings.FIELDS), "FULL_TESTS"}
    assert set(re.findall(r"\bHOTPLATE_([A-Z_]*[A-Z])\b", text)) <= variables


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((docs/[^)#]+)", text_of("README.md")))
    assert linked >= {page for page in PAGES if page.startswith("docs/")}


def commands_of(page):
    program = "\n".join(runnable(page, "python"))
    commands = [[sys.executable, "-c", program]] if program else []
    for line in "".join(runnable(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("hotplate "):
            main = "import sys; from hotplate.cli import main; sys.exit(main())"
            commands.append([sys.executable, "-c", main, *shlex.split(line, comments=True)[1:]])
    return commands


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)])
def test_examples_run(page, tmp_path):
    for folder in "benchmarks", "examples":
        (tmp_path / folder).symlink_to(ROOT / folder)
    environment = os.environ | {"HOTPLATE_CACHE_DIR": str(tmp_path / "cache")}
    del environment["JAX_NUM_CPU_DEVICES"]
    for command in commands_of(page):
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert run.returncode == 0, f"{command[3:]}\n{run.stderr}"
