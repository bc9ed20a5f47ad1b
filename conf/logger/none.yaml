# Nothing is tracked.
