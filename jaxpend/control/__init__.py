"""Plan a motion, and hold a system to it.

`optimize` checks a `task`, and `collocation` makes it a nonlinear program. `search` runs the
`newton` solver on its `lagrangian` from many `guesses`, `refinement` makes the best exact, and
`proof` integrates it again, under the law in `following`. `regulator`, `tracking` and `sdre` make
the controllers. `rubbing` finds dry friction for all of these: a plan is searched for under its
`softening`, and for a controller `friction` designs its `compensation`. All measure in the natural
sizes of `scales`.
"""
