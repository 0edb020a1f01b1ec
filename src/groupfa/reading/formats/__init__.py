"""Read each kind of file into cells."""
