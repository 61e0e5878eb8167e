"""What `/rank` learns from each click while the service runs."""
