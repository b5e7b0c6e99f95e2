"""Moving committed rows to their destinations."""
