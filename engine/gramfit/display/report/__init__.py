"""A fit as people and programs read it: text, HTML and plain values."""

from gramfit.display.report.html import as_html
from gramfit.display.report.many import notes_of_stack, stack_as_text
from gramfit.display.report.text import as_text
from gramfit.display.report.values import derived_values, plain

__all__ = ["as_html", "as_text", "derived_values", "notes_of_stack", "plain", "stack_as_text"]
