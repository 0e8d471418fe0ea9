"""Read recordings. Each format gives `table`s, and `matching` says which column is what."""
