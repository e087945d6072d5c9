"""The base class of blocks and models, and the import of user code."""
