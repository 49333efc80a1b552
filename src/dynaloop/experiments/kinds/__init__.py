"""One module for each kind of recipe, with its `Recipe` and its `run`.

A module may also have `check(recipe)`: the part of `run` that reads and refuses input and spends no
steps. A sweep calls it for its whole grid before any cell runs.
"""
