"""One module per `kind` of recipe, each with a `Recipe` class and `run(recipe, progress)`."""
