"""Work that has a folder and can be stopped: a run, a sweep, a search and an audit."""
