"""Tables of a fit: data frames for CSV files, and formatted tables for the report."""
