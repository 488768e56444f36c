"""The commands, which register themselves with `hpcembed.cli.app.app` when imported."""
