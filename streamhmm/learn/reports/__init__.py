"""Reports, plots and output files."""
