"""From files, frames and generators to two checked samples."""
