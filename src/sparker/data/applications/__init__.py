"""The paper's six applications, each read from the published layout of its data set."""
