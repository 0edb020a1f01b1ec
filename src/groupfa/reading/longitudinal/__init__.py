"""Turn repeated scans into one row of rates of change for each person."""
