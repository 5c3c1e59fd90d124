"""Work that has a folder and can be stopped: a run, a sweep, a search, an audit and an attack."""
