"""Write the site's sources: the Markdown pages, and a page for each example and public name.

The pages in docs/ hold nothing that GitHub cannot show, so Sphinx's directives are added here.
"""

import ast
import inspect
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from types import ModuleType

import fastrl

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
PICTURES = list(ROOT.glob("docs/*.png"))
SCRIPTS = sorted(ROOT.glob("examples/*.py"))
# The names of `fastrl` itself are listed under the topic of the package that defines them.
TOPICS = {
    "Models and environments": ("_mdp", "_compiled_env"),
    "Planning": ("_planning",),
    "Learners": ("_td",),
    "Schedules, exploration and history": ("_core",),
    "Features": ("_features",),
    "Least squares": ("_offline.least_squares",),
    "Deep learners": ("_deep",),
    "Replay": ("_replay",),
    "Logs": ("_offline.logged",),
    "Updates and returns": ("_offline",),
    "Sweeps and plots": ("_experiments",),
    "Files and settings": ("",),
}
# A class's page shows what it inherits, except from these and their bases.
FOREIGN_BASES = "BaseException, BaseBuffer, Sequence, dict, tuple, object"


def write_all(source: Path) -> None:
    pages = {page.name: with_site_links(page, source) for page in PAGES}
    pages["README.md"] = pages["README.md"].replace("# fastrl", "# Overview", 1)
    pages["index.md"] += sidebar(pages["index.md"])

    examples = dict(map(example_page, SCRIPTS))
    pages["gallery.md"] += toctree(examples)

    for title, (module, names) in reference_sections().items():
        pages["reference.md"] += reference_section(title, module, names)
        pages |= dict(reference_page(title, module, name) for name in names)

    for path, text in (pages | examples).items():
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        (source / path).write_text(text, encoding="utf-8")
    for picture in PICTURES:
        shutil.copy(picture, source)


def with_site_links(page: Path, source: Path) -> str:
    """The page's text, with each link to a file of the checkout leading to its place here."""

    def moved(link: re.Match[str]) -> str:
        file = (page.parent / link[0]).resolve()
        if file in SCRIPTS:
            return f"examples/{file.stem}.md"
        if file in PAGES or file in PICTURES:
            return file.name
        # Sphinx offers any other file as a download.
        return os.path.relpath(file, source) if file.exists() else link[0]

    return re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", moved, page.read_text(encoding="utf-8"))


def sidebar(index: str) -> str:
    """A part of the sidebar for each row of the first page's last table."""
    rows = re.findall(r"^\| (.+?) \| (\[.*) \|$", index.split("\n## All pages\n")[1], re.M)
    return "".join(toctree(re.findall(r"\]\((.+?)\)", links), part) for part, links in rows)


def example_page(script: Path) -> tuple[str, str]:
    summary = ast.get_docstring(ast.parse(code := script.read_text(encoding="utf-8")))
    picture = f"{script.stem}.png"
    text = f"# {script.name}\n\n{summary}\n\n"
    if ROOT / "docs" / picture in PICTURES:
        text += f"![What {script.name} draws](../{picture})\n\n"
    text += f"```sh\npython examples/{script.name}\n```\n\n```python\n{code}```\n"
    if (in_c := script.with_suffix(".c")).exists():
        text += f"\n## {in_c.name}\n\n```c\n{in_c.read_text(encoding='utf-8')}```\n"
    return f"examples/{script.stem}.md", text


def public_modules() -> Iterator[ModuleType]:
    yield from (fastrl, fastrl.envs)
    for found in walk_packages(import_module("fastrl.dropin").__path__, "fastrl.dropin."):
        if "._" not in found.name:
            yield import_module(found.name)


def public_names(module: ModuleType) -> list[str]:
    if not hasattr(module, "__all__"):
        own = inspect.getmembers(module, lambda value: inspect.getmodule(value) is module)
        return [name for name, _ in own if name[0] != "_"]
    later = [name for names in getattr(module, "_LATER", {}).values() for name in names]
    return sorted({*module.__all__, *later})


def topic(value: object) -> str:
    home = value.__module__.removeprefix("fastrl.")
    return next(title for title, packages in TOPICS.items() if home.startswith(packages))


def reference_sections() -> dict[str, tuple[ModuleType, list[str]]]:
    """The classes and functions of each topic, and of each module besides `fastrl`."""
    sections = {title: (fastrl, []) for title in TOPICS}
    for module in public_modules():
        if module is not fastrl:
            sections[module.__name__] = module, []
        for name in public_names(module):
            if not inspect.ismodule(value := getattr(module, name)):
                sections[topic(value) if module is fastrl else module.__name__][1].append(name)
    return sections


def reference_section(title: str, module: ModuleType, names: list[str]) -> str:
    heading = "###" if module.__name__.count(".") > 2 else "##"
    lines = [f".. {'current' if module is fastrl else 'auto'}module:: {module.__name__}", ""]
    if names:
        lines += [".. autosummary::", "   :signatures: none", "", *(f"   {n}" for n in names)]
    return "\n".join(["", f"({title})=", f"{heading} {title}", "```{eval-rst}", *lines, "```", ""])


def reference_page(section: str, module: ModuleType, name: str) -> tuple[str, str]:
    """These pages are not in the sidebar, where they would double the time of a build."""
    kind = "class" if inspect.isclass(getattr(module, name)) else "function"
    # A drop-in's title names its library, or a search would list two of `QLearning`.
    title = " ".join([name, *(f"({library})" for library in module.__name__.split(".")[2:3])])
    lines = [":orphan:", "", f":doc:`/reference` / :ref:`{section}`", ""]
    lines += [title, "=" * len(title), ""]
    lines += [f".. currentmodule:: {module.__name__}", "", f".. auto{kind}:: {name}"]
    if kind == "class":
        lines += ["   :members:", f"   :inherited-members: {FOREIGN_BASES}"]
    # The folders keep `Blackjack` and `blackjack` apart where file names ignore case.
    return f"api/{kind}/{module.__name__}.{name}.rst", "\n".join(lines)


def toctree(paths: Iterable[str], caption: str = "") -> str:
    options = ":hidden:\n" + (f":caption: {caption}\n" if caption else "")
    return f"\n```{{toctree}}\n{options}" + "".join(f"/{path}\n" for path in paths) + "```\n"
