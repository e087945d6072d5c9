"""Start Prefect servers and connect to them."""
