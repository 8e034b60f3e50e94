"""Arrays in, numbers out. Needs only numpy, scipy and torch, and runs uninstalled."""
