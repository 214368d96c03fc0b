"""Cross-view image synthesis. Nothing heavy is imported here, so that `--help` is instant."""

__version__ = "0.5.0"
