"""What the equations of motion say without being integrated."""
