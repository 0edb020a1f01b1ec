"""Invariants that parsed data must satisfy, whatever their source and spelling."""
