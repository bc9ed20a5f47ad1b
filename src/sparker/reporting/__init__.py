"""Converts a result record to text, figures, an HTML report and files, and reads the files."""
