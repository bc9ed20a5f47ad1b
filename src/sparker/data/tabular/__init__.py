"""Tables: column types, selection, precision and encoding."""
