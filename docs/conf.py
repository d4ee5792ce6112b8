import logging

project = "bayeshsmm"
copyright = "The bayeshsmm developers"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.mathjax"]
html_theme, html_title = "furo", project
html_static_path, html_css_files = ["static"], ["site.css"]
exclude_patterns = ["_build", "jupyter_execute"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks hold their outputs
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
default_role = "literal"


def link_to_gallery(app, name, source):
    """Pages link to notebooks as they lie in the repository; the site has them by a symlink."""
    source[0] = source[0].replace("](../examples/", "](examples/")


def setup(app):
    # Loading the theme lowers the level of all logs.
    app.connect("builder-inited", lambda _: logging.getLogger().setLevel(logging.WARNING))
    app.connect("source-read", link_to_gallery)
