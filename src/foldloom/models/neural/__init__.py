"""Neural networks that train in torch and predict in NumPy."""
