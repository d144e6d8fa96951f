"""Columns that are mostly zero: factors as codes, and compressed sparse rows."""
