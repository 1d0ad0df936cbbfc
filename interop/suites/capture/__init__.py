"""The PostgreSQL source, through the example `capture`, on a real server."""
