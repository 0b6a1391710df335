"""Every example in the README and the manual runs as written: a page a process, in an empty folder.

So does each `gramfit` command in a shell block. A text block just after an example holds lines
that it must print.
"""

import glob
import importlib.util
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from gramfit.cli import run
from tests.availability import require

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
BLOCK = re.compile(r"^(?:<!-- needs: (\w+) -->\s+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PRINTED = re.compile(r"\s*```text\n(.*?)^```", re.MULTILINE | re.DOTALL)
LOCAL_ONLY = {"SPARK_LOCAL_IP": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true"}


def is_met(need, data_folder):
    java = os.environ.get("JAVA_HOME") or shutil.which("java")
    return {
        "dask": importlib.util.find_spec("distributed"),
        "spark": importlib.util.find_spec("pyspark") and java,
        "data": data_folder.is_dir(),
    }[need]


def marked(page):
    starts_spark = "needs: spark" in page.read_text("utf-8")
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] if starts_spark else [])


@pytest.mark.parametrize("page", [*map(marked, PAGES)])
def test_the_examples_run(page, tmp_path, data_folder):
    needs = {need for need, _, _ in BLOCK.findall(page.read_text("utf-8")) if need}
    unmet = sorted(need for need in needs if not is_met(need, data_folder))
    for file in data_folder.glob("real/*") if "data" in needs else ():
        (tmp_path / file.name).symlink_to(file)
    paths = {"PYTHONPATH": str(ROOT), "PYSPARK_PYTHON": sys.executable}
    done = subprocess.run(
        [sys.executable, "-m", "tests.test_docs", page, *unmet],
        cwd=tmp_path,
        env=os.environ | LOCAL_ONLY | paths,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    require(not unmet, f"some examples need {' and '.join(unmet)}")


def links_in(page):
    """The file and the heading of each."""
    found = re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", BLOCK.sub("", page.read_text("utf-8")))
    return {((page.parent / path).resolve() if path else page, heading) for path, heading in found}


def headings_in(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    links = set().union(*map(links_in, [*PAGES, ROOT / "CHANGELOG.md"]))
    assert [path for path, _ in links if not path.exists()] == []
    assert [link for link in links if link[1] and link[1] not in headings_in(link[0])] == []
    linked = {path for path, _ in links}
    assert set(ROOT.glob("docs/images/*")) - linked == set()
    assert set(PAGES[1:]) - {path for path, _ in links_in(PAGES[0])} == set()


def run_page(page, unmet):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        need, language, code = block.groups()
        if need in unmet:
            continue
        with redirect_stdout(io.StringIO()) as output:
            if language == "python":
                above = "\n" * text.count("\n", 0, block.start(3))  # For a traceback's lines.
                exec(compile(above + code, page, "exec"), names)
            elif language == "sh":
                for line in re.findall(r"^gramfit (.*)", code.replace("\\\n", ""), re.MULTILINE):
                    run_command(line)
        print(output.getvalue(), end="")
        if shown := PRINTED.match(text, block.end()):
            absent = lines_of(shown[1]) - lines_of(output.getvalue())
            assert not absent, f"{absent} is not in:\n{output.getvalue()}"


def lines_of(text):
    """Without their spacing, or the last figures, which may depend on the processor."""
    text = re.sub(r"(\.\d{7})\d+", r"\1", re.sub(r"(?m)^(Digits +)\d+", r"\1", text))
    return {" ".join(line.split()) for line in text.splitlines()} - {""}


def run_command(line):
    words = shlex.split(line, comments=True)
    assert run([each for word in words for each in sorted(glob.glob(word)) or [word]]) == 0, line


if __name__ == "__main__":
    run_page(Path(sys.argv[1]), sys.argv[2:])
