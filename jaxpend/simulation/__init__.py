"""`simulate`: inputs, events, the two engines and the choice between them."""
