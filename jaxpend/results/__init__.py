"""What every result offers: a summary, a table, labelled arrays and a picture."""
