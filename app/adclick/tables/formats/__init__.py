"""Each format of file, read into blocks of rows."""
