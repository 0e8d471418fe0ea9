"""What every result offers and declares: a summary, a table, labelled arrays and a picture."""
