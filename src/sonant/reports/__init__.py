"""Pages and event files for people to read. A page is one file, with no script and no link out."""
