"""Feature blocks and the code that they share."""
