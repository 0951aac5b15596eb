"""Keeps the manual true.

Each page's `console` blocks are run in order in one scratch folder. What follows a command must be its
output, with "..." for any text, and its status must be 0 unless it ends in "# exits with N". A block whose
fence has title="NAME" is saved under that name first.
"""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("GDNCHECK_PROGRAM", ROOT / "build" / "gdncheck"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def fences(page):
    return [token for token in tokens(page) if token.type == "fence"]


def without_figures(text):
    """Times and errors differ between machines. Whole numbers, such as counts, do not."""
    return re.sub(r"\d+\.\d+(e[-+]\d+)?x?|\d+[%x]", "N", text)


def matches(expected, actual):
    pieces = re.split(r"\.\.\.\n?", without_figures(expected))
    return re.fullmatch(".*?".join(map(re.escape, pieces)), without_figures(actual), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_its_commands_do_what_it_shows(page, tmp_path):
    for name in ("scenarios", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "dev").symlink_to(PROGRAM)
    path = os.pathsep.join([str(PROGRAM.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {
        **os.environ,
        "PATH": path,
        "PYTHONPATH": str(ROOT / "harness/python"),
        "CUDA_VISIBLE_DEVICES": "",
    }
    for fence in fences(page):
        if title := re.search(r'title="(.+)"', fence.info):
            (tmp_path / title[1]).write_text(fence.content)
        if fence.info != "console":
            continue
        for command, shown in re.findall(
            r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", fence.content, re.MULTILINE
        ):
            done = subprocess.run(
                command,
                shell=True,
                cwd=tmp_path,
                env=environment,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            status = re.search(r"# exits with (\d)", command)
            assert done.returncode == (int(status[1]) if status else 0), f"{command}\n{done.stdout}"
            assert not shown or matches(shown, done.stdout), f"{command}\n{done.stdout}"


@functools.cache
def help_of(command):
    return subprocess.run([PROGRAM, command, "--help"], capture_output=True, text=True).stdout


@each_page
def test_the_commands_that_cannot_run_here_have_such_options(page):
    scripts = "".join(fence.content for fence in fences(page) if fence.info == "sh").replace("\\\n", "")
    for command, rest in re.findall(r"^(?:gdncheck|\./dev) (\w+)([^#|\n]*)", scripts, re.MULTILINE):
        if command not in ("build", "test", "style", "format", "python", "help"):
            assert f"gdncheck {command} " in help_of(command)
            assert set(re.findall(r" (--[\w-]+)", rest)) <= set(re.findall(r"--[\w-]+", help_of(command)))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_its_links_lead_somewhere(page):
    spans = [span for token in tokens(page) for span in token.children or []]
    for link in filter(None, (span.attrGet("href") or span.attrGet("src") for span in spans)):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()]
