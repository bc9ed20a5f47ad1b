"""Settings, errors, seeds, processes and file output, used by all other packages."""
