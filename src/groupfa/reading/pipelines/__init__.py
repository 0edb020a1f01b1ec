"""The public functions, and one pipeline for each kind of cohort."""
