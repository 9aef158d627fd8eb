"""Reading an archive, a directory or a file into one table of boxes."""
