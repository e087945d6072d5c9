"""The artifact store, its garbage collection, and the writing of outputs and fitted state."""
