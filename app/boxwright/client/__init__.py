"""`Client`, which runs the two jobs on a server."""
