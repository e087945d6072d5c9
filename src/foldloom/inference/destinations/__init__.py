"""Write the scores of a batch to a file, a URL or a database table."""
