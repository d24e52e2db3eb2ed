"""Builds the manual with Sphinx. The site needs no network: its formulas are MathML.

Write a root as a power, since a browser without a font for mathematics leaves out the root sign.

The references are generated. The directive `python-reference` lists every name in
`seqgd.__all__`, and `command-reference` every command with its flags.
"""

import inspect
import re

import typer
from docutils import nodes
from latex2mathml.converter import convert
from sphinx.util.docutils import SphinxDirective

import seqgd
from seqgd.cli import app as command_line

project = "seqgd"
release = seqgd.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]

default_role = "literal"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    "exclude-members": "set_fit_request, set_partial_fit_request, set_score_request",
}
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"seqgd {release}"
html_math_renderer = "mathml"
html_show_copyright = False
html_copy_source = False


class PythonReference(SphinxDirective):
    """Documents the public names of the module that is given as the argument."""

    required_arguments = 1

    def run(self):
        module_name = self.arguments[0]
        module = seqgd if module_name == "seqgd" else getattr(seqgd, module_name.split(".")[1])
        lines = [f".. currentmodule:: {module_name}", ""]
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            member = getattr(module, name)
            if inspect.isclass(member):
                lines += [f".. autoclass:: {name}", ""]
            elif not inspect.ismodule(member):
                lines += [f".. autofunction:: {name}", ""]
        return self.parse_text_to_nodes("\n".join(["```{eval-rst}", *lines, "```"]))


class CommandReference(SphinxDirective):
    """Documents every command from the same declarations that make its `--help`."""

    def run(self):
        pages = describe_commands(typer.main.get_command(command_line), "seqgd")
        return self.parse_text_to_nodes("\n".join(pages), allow_section_headings=True)


def describe_commands(group, path):
    """Yield the Markdown lines for each command below `group`."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from describe_commands(command, f"{path} {name}")
            continue
        context = typer.Context(command, info_name=f"{path} {name}")
        usage = " ".join(command.collect_usage_pieces(context))
        yield from (f"## {path} {name}", "", "```text", f"{path} {name} {usage}", "```", "")
        yield from (inspect.cleandoc(command.help), "", "| argument | meaning |", "| --- | --- |")
        for parameter in command.params:
            if record := parameter.get_help_record(context):
                spelling, meaning = (text.replace("|", "\\|") for text in record)
                spelling = re.sub(r" <.*>$", "", spelling)  # Typer adds an argument's Python type.
                yield f"| `{spelling}` | {meaning} |"
        yield ""


def write_inline_formula(translator, node):
    translator.body.append(convert(node.astext()))
    raise nodes.SkipNode


def write_displayed_formula(translator, node):
    formula = convert(node.astext(), display="block")
    translator.body.append(f'<p style="overflow: auto hidden; padding: 0.3em">{formula}</p>')
    raise nodes.SkipNode


def number_citations(app, doctree, page):
    """Show a docstring's citations by their numbers, without the hash that makes them unique."""
    for text in list(doctree.findall(nodes.Text)):
        if match := re.fullmatch(r"(\[?)R[0-9a-f]{12}-(\d+\]?)", text):
            text.parent.replace(text, nodes.Text(match[1] + match[2]))


def setup(app):
    app.connect("doctree-resolved", number_citations)
    app.add_directive("python-reference", PythonReference)
    app.add_directive("command-reference", CommandReference)
    app.add_html_math_renderer(
        "mathml", (write_inline_formula, None), (write_displayed_formula, None)
    )
    # Some options' names begin with two hyphens, which must not become a dash.
    app.config.smartquotes_action = "qe"
