"""The explorer: a local page on which a chaos map is panned, zoomed and clicked."""
