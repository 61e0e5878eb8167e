"""The endpoints. Those that take a body take only the request, and `app` calls them directly."""
