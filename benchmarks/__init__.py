"""`make bench`. Each module prints one table of `docs/accuracy.md` or `docs/speed.md`."""
