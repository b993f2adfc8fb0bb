"""Which addresses may be reached, and how to reach them."""
