"""Train an ad-click model on a table and serve it over HTTP."""
