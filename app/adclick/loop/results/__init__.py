"""What the recorded traffic shows: earnings, trials, drift and broken callers."""
