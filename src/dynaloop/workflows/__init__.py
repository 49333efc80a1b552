"""Each kind of recipe has a module with its `Recipe` and `run`, and its `page` in the one beside.

A module may also have `check(recipe)`: the part of `run` that reads and refuses input and spends no
steps. A sweep calls it for its whole grid before any cell runs.
"""
