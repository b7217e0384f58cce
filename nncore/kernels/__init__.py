"""Every compiled loop, each behind a function that checks the shapes of its arguments."""
