"""The pages for what an administrator sets."""
