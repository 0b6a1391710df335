"""Every example in the README and the manual runs as written: a page a process, in an empty folder.

A `gramfit` command in a shell block runs if the files that it reads exist by then. Otherwise only
its arguments are checked.
"""

import glob
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gramfit.cli import run
from gramfit.cli.arguments import parse
from tests.availability import require

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- needs: (\w+) -->\s+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
EVERY_COMMAND_RUNS = {"README.md", "command-line.md", "tutorial.md"}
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


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    links = {
        page: {
            (page.parent / target).resolve()
            for target in re.findall(r"\]\(([\w./-]+)[#)]", BLOCK.sub("", page.read_text("utf-8")))
        }
        for page in PAGES
    }
    assert [path for paths in links.values() for path in paths if not path.exists()] == []
    assert set(PAGES[1:]) - links[PAGES[0]] == set()


def run_page(page, unmet):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        need, language, code = block.groups()
        if need in unmet:
            continue
        if language == "python":
            above = "\n" * text.count("\n", 0, block.start(3))  # So a traceback has the right line.
            exec(compile(above + code, page, "exec"), names)
        elif language in ("sh", "bash"):
            for line in re.findall(
                r"^\s*gramfit ([^$\n]*)$", code.replace("\\\n", ""), re.MULTILINE
            ):
                assert run_command(line) or page.name not in EVERY_COMMAND_RUNS, line


def run_command(line):
    """Whether the command had its inputs, and so was run."""
    words = shlex.split(re.split(r" (?:\|\||&&|>>?|\|) (?=[^\"']*$)", line)[0], comments=True)
    if {"--help", "--version"} & set(words):
        return run(words) == 0
    given = vars(parse(words))
    creates = given["command"] == "update" and given["formula"]
    state = [given["state"]] if "state" in given and not creates else []
    if not all(map(glob.glob, [*state, *given.get("sources", []), *given.get("states", [])])):
        return False
    assert run([each for word in words for each in sorted(glob.glob(word)) or [word]]) == 0, line
    return True


if __name__ == "__main__":
    run_page(Path(sys.argv[1]), sys.argv[2:])
