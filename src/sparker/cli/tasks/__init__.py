"""One module per `task=`. The task's dataclass names the module's `run_task` as its `target`."""
