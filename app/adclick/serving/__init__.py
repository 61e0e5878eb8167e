"""The service without its HTTP: the live version, and what is counted of it."""
