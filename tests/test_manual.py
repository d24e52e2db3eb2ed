"""The manual's examples run, and its links lead somewhere."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def name(page):
    return page.name


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bash"), reason="the shell examples need bash")
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=name)
def test_examples(page, tmp_path):
    """A page's blocks run in order in one script, so later ones see what earlier ones made."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = ["import subprocess"]
    for language, code in blocks(page):
        shell = f"subprocess.run(['bash', '-euo', 'pipefail', '-c', {code!r}], check=True)"
        script.append(code if language == "python" else shell)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [sys.executable, "-c", "\n".join(script)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("folder", ["benchmarks", "examples"])
def test_scripts_import_names_that_exist(folder):
    """Most take too long to run here, or need packages that the tests do not."""
    imports = [
        node
        for script in (ROOT / folder).glob("*.py")
        for node in ast.walk(ast.parse(script.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom) and "seqgd" in ast.unparse(node)
    ]
    assert imports
    exec(compile(ast.Module(imports, []), folder, "exec"), {})
