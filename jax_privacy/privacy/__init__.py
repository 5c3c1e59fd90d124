"""Everything that the guarantee rests on, apart from the updater that joins it up."""
