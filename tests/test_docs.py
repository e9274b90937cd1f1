"""Every example in the manual runs, one page at a time in an empty directory."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from kmx.study.planning import build_plan

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def iterate_examples(page):
    for block in MarkdownIt().parse(page.read_text()):
        language = block.info.partition(" ")[0]
        if block.type == "fence" and language not in ("", "text"):
            named = re.search(r"name=(\S+)", block.info) or re.match(r"# ([\w-]+\.\w+)\n", block.content)
            if language != "sh" or re.search("^kmx ", block.content, re.MULTILINE):
                yield language, named and named[1], block.content


@pytest.mark.parametrize("page", [page for page in PAGES if any(iterate_examples(page))], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = []

    def run_successfully(*argv):
        process = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert process.returncode == 0, f"{argv}\n{process.stderr}"

    for language, name, content in iterate_examples(page):
        if name or language == "yaml":
            (tmp_path / (name or "example.yaml")).write_text(content)
            if not name:
                assert build_plan(tmp_path / "example.yaml").runs
        elif language == "python":
            script.append(content)
        else:
            for line in re.findall("^kmx .*", content.replace("\\\n", ""), re.MULTILINE):
                run_successfully("sh", "-c", line)
        if language == "latex" and name and shutil.which("pdflatex"):
            run_successfully("pdflatex", "-halt-on-error", "-interaction=nonstopmode", name)
    if script:
        run_successfully(sys.executable, "-c", "\n".join(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
