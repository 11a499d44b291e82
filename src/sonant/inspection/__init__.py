"""What `sonant check` and `sonant train` look for in a corpus. None of it needs JAX."""
