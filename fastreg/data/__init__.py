"""Any library's arrays and tables, as columns that kernels can read and as codes for labels."""
