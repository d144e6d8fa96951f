"""Many small fits in one call: the single fits' state machines in a loop, and one fit to a lane."""
