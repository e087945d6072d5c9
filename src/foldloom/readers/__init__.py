"""Read files, DataFrames and remote sources into Arrow tables, and infer their column types."""
