"""Sphinx's settings for `make docs`, and the links from names in code font to the reference."""

import inspect
import re
import sys
from pathlib import Path
from typing import Any

from docutils import nodes
from numpydoc.docscrape import NumpyDocString
from numpydoc.xref import DEFAULT_LINKS
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

import fastrl

sys.path.append(str(Path(__file__).parent))
import pages

TOP_NAMES = pages.public_names(fastrl)

project = "fastrl"
release = fastrl.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

nitpicky = True
# These are a header, a member of a saved file, and the package's inner parts.
nitpick_ignore_regex = [("py:obj", r"fastrl\.(h|json|kernels.*|_.*)")]
default_role = "literal"
smartquotes = False
myst_heading_anchors = 6

autosummary_generate = False
autodoc_typehints = "none"  # The docstrings give the types in words.
autodoc_member_order = "groupwise"
numpydoc_show_class_members = False
# Types are set as code, which links fastrl's own. Links to other sites would need a network.
numpydoc_xref_param_type = True
numpydoc_xref_aliases = {name: f"``{name}``" for name in [*DEFAULT_LINKS, *TOP_NAMES]}
numpydoc_xref_ignore = "all"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"fastrl {release}"
html_static_path = ["static"]
html_css_files = ["fastrl.css"]
html_copy_source = False
html_show_copyright = False
html_use_index = html_domain_indices = False

NAME = re.compile(rf"(?:fastrl\.|(?=(?:{'|'.join(TOP_NAMES)})\b))([\w.]+?)(?:\(.*\))?")
# These pages use the same names for the classes of other libraries, or of earlier releases.
NOT_LINKED = re.compile(r"CHANGELOG|architecture|benchmarks|moving|api/\w+/fastrl\.dropin\..*")
# A field has no entry of its own, so it links to the class whose docstring describes it.
FIELDS = {
    f"{name}.{field.strip()}": name
    for name in TOP_NAMES
    for entry in NumpyDocString(inspect.getdoc(getattr(fastrl, name)))["Attributes"]
    for field in entry.name.split(",")
}


def link_names(app: Sphinx, tree: nodes.document) -> None:
    """Make `solve` or `fastrl.MDP.estimate(...)` a link, which fails if there is no such name."""
    if NOT_LINKED.fullmatch(app.env.docname):
        return
    for code in list(tree.findall(nodes.literal)):
        found = NAME.fullmatch(code.astext())
        if found and not isinstance(code.parent, nodes.reference | nodes.title | pending_xref):
            name = "fastrl." + FIELDS.get(found[1], found[1])
            link = pending_xref("", code.deepcopy(), refdomain="py", reftype="obj", reftarget=name)
            code.replace_self(link)


def skip_fields(app: Sphinx, what: str, name: str, member: object, *rest: object) -> bool | None:
    """Leave out a named tuple's fields, whose own docstrings only give their positions."""
    return True if str(member.__doc__).startswith("Alias for field") else None


def hide_private_signature(app: Sphinx, *described: Any) -> tuple[str, str] | None:
    """A result with private fields is not built by users, so its signature says nothing."""
    *_, signature, _ = described
    return ("", "") if re.search(r"[( ]_\w", signature or "") else None


def setup(app: Sphinx) -> None:
    pages.write_all(app.srcdir)
    app.connect("doctree-read", link_names)
    app.connect("autodoc-skip-member", skip_fields)
    app.connect("autodoc-process-signature", hide_private_signature)
