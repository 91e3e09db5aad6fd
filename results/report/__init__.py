"""Findings and charts from a store."""
