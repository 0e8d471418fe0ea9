"""The equations of motion in symbols.

`conversion` turns the traced graph into `series`, which are differentiated in `derivation` and
written `compact`ly. `factoring` splits forces into a matrix times the state. `languages` writes
the matrix `form` as text and as code.
"""
