"""Pages, figures and the HTML report."""
