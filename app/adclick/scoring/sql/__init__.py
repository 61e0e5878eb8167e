"""A model as one SELECT, which scores a table inside its database."""
