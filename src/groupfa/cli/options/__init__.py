"""The flags that subcommands share, and their conversion to keywords."""
