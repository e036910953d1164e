"""Sphinx's settings. The source folder is the repository, so that one link works on the site and on a code host."""

from importlib.metadata import version as installed

project, release = "eigensieve", installed("eigensieve")
root_doc, include_patterns = "docs/index", ["README.md", "CHANGELOG.md", "docs/**"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 4
strip_signature_backslash = True  # or the last underscore of report_ is read as a link, and lost
default_role = "code"
autodoc_member_order, autodoc_typehints = "bysource", "none"
napoleon_google_docstring, napoleon_use_ivar, napoleon_use_rtype = False, True, False
