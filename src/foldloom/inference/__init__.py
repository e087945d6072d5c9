"""Load saved models and predict new rows with them."""
