"""The manual: every block of code runs or is checked, and every link and name is there."""

import inspect
import json
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest

import fastrl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.S | re.M)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return BLOCK.sub("", text(page))


@each_page
def test_the_examples_print_what_they_say(page, capsys):
    code = "\n".join(code for language, code in BLOCK.findall(text(page)) if language == "python")
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


def check_c(code):
    flags = "-std=c99", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{fastrl.get_include()}"
    subprocess.run(["cc", *flags, "-x", "c", "-"], input=code, text=True, check=True)


def check_commands(code):
    """Most would run these very tests, so look up what they name."""
    extras = tomllib.loads(text(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
    for line in code.splitlines():
        match shlex.split(line, comments=True):
            case ["make", *words]:
                targets = re.findall(r"^([\w-]+):", text(ROOT / "Makefile"), re.M)
                assert {word for word in words if re.fullmatch(r"[\w-]+", word)} <= set(targets)
            case ["pip", "install", target]:
                place, *named = re.findall(r"[^\[\],]+", target)
                assert (ROOT / place / "pyproject.toml").exists()
                assert set(named) <= extras.keys()
            case ["python", script, *_]:
                assert (ROOT / script).is_file()
            case words:
                assert not words, f"no check for the command {line!r}"


def check_diagram(drawing):
    source = "".join(map(text, ROOT.glob("fastrl/_*/*.py")))
    for name in re.findall(r"\b(?:[A-Z][a-z]+){2,}\b", drawing):
        assert f"class {name}" in source


CHECKS = {"c": check_c, "json": json.loads, "sh": check_commands, "text": check_diagram}


@each_page
def test_the_other_blocks(page):
    for language, code in BLOCK.findall(text(page)):
        assert language in {"python", *CHECKS}, f"nothing runs or checks this block:\n{code}"
        if language != "python":
            CHECKS[language](code)
    check_commands("\n".join(re.findall(r"`(make [^`\n]+)`", prose(page))))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(page):
    without_code = re.sub(r"`[^`]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", without_code):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", text(ROOT / "README.md")))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_first_page_lists_every_page():
    """The site's sidebar is made from this table."""
    table = text(ROOT / "docs/index.md").split("\n## All pages\n")[1]
    listed = ["index.md", *re.findall(r"([\w-]+\.md)\)", table)]
    assert sorted(listed) == sorted(page.name for page in PAGES)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_the_gallery_has_every_example_and_its_picture(script):
    gallery = text(ROOT / "docs/gallery.md")
    assert f"](../examples/{script.name})" in gallery
    assert (f"]({script.stem}.png)" in gallery) == ("savefig" in text(script))


def public():
    """(name, object) for all that `fastrl` and `fastrl.envs` export."""
    for module in fastrl, fastrl.envs:
        later = [name for names in getattr(module, "_LATER", {}).values() for name in names]
        for name in {*module.__all__, *later}:
            yield name, getattr(module, name)


def test_every_public_name_is_in_the_manual():
    words = set(re.findall(r"\w+", " ".join(map(text, ROOT.glob("docs/*.md")))))
    absent = sorted(name for name, _ in public() if name not in words)
    assert not absent, " ".join(absent)


def test_every_public_name_and_method_has_a_docstring():
    bare = set()
    for name, value in public():
        if not value.__doc__ or value.__doc__.startswith(f"{name}("):  # as a dataclass's default
            bare.add(name)
        methods = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []
        bare |= {m.__qualname__ for n, m in methods if n[0] != "_" and not inspect.getdoc(m)}
    assert not bare, " ".join(sorted(bare))
