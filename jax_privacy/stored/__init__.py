"""Stored formats. A record is upgraded in memory as it is opened, so no other code knows them."""
