"""The report, as a page, a Word file and LaTeX. One set of sentences and tables feeds all three."""
