"""Plan a motion, and hold a system to it.

`optimize` checks a `task`. `search` runs the `newton` solver on the `collocation` of it from many
`guesses`, `refinement` makes the best exact, and `proof` integrates it again. `regulator`,
`tracking` and `sdre` make the controllers. All measure in the natural sizes of `scales`.
"""
