"""Images that are listed in a table, with their labels."""
