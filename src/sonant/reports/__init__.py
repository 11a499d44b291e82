"""Pages and event files for people to read. A page is one file, and loads nothing."""
