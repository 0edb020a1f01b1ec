"""Settle who is who: IDs, visits, joins, filters and groups."""
