"""This package turns results into summaries, figures and HTML pages."""
