"""Readers of users' files. Imported on use, since they load pandas."""
