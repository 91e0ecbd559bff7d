"""Sphinx's settings for the site."""

from docutils import nodes

from pkm_explore.course.formulas import to_mathml

project = html_title = "pkm-explore"
language = "en"
root_doc = "README"
extensions = ["myst_nb"]
exclude_patterns = ["exercises"]  # offered for download, and not made into pages
suppress_warnings = ["toc.not_included"]  # the models' cards are linked to, but are not in the menu

myst_enable_extensions = ["dollarmath", "strikethrough", "html_image"]
myst_dmath_double_inline = True
myst_heading_anchors = 4
smartquotes = False  # it would turn the two hyphens of an option into a dash
nb_execution_mode = "off"  # build_site.py has run the lessons
nb_merge_streams = True

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_math_renderer = "mathml"  # MathJax would be fetched from the network
html_show_search_summary = False  # a page that was opened from a disk may not read the others
html_copy_source = html_show_copyright = html_use_index = False


def write_formula(writer, node):
    writer.body.append(to_mathml(node.astext(), block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def add_plotly(app, page, template, context, tree):
    if 'class="plot"' in context.get("body", ""):
        app.add_js_file("plotly.min.js", defer="defer")
        app.add_js_file("site.js", defer="defer")


def setup(app):
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
    app.connect("html-page-context", add_plotly)
