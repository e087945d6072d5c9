"""Feature encoders, and scaling and transforms of a regression target."""
