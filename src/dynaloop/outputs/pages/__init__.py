"""One module per `kind` of recipe, each with `page(summary, details)`."""
